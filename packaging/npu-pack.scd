# OUTPUT

Results go to standard output; progress, notices and errors go to standard error. With *--json*,
standard output holds one JSON object and nothing else, after a failure too.

An output appears under its name whole or not at all, and replaces an existing one only with
*--force*.

# EXIT STATUS

*0*
	Done.

*1*
	A check ran and failed.

*2*
	Wrong usage, or an existing output without *--force*.

*3*
	The input was refused: damaged, incomplete, unsupported or not representable.

*4*
	The system failed: no such path, or no space, permission or memory.

# ENVIRONMENT

*NPK_CPU*
	Caps the instruction set at _scalar_, _avx2_ or _avx512_. Results do not depend on it.

*NO_COLOR*
	Turns colour off.
