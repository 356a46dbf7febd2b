"""The template engine against Jinja2, one small template at a time; its refusals and limits."""

import random
import re
import resource
import subprocess

import pytest
from chat_templates import DRIVER, ENVIRONMENT, Outcome, ours, theirs
from program import PROGRAM

SHIM = PROGRAM.with_name("libfault_shim.so")

VARIABLES = {
    "messages": [
        {"role": "system", "content": "{{ 1 + 1 }} {% if"},
        {"role": "user", "content": " héllo 世界🙂\u3000", "meta": {"n": 2}},
        {"role": "assistant", "content": None, "meta": {"n": 1}},
    ],
    "schema": {"type": "array", "items": {"type": "string"}, "pop": 1, "B": [], "a": {}},
    "s": "añb世c🙂",
    "odd": 'it\'s "q" \\ \t\n\r\x00\x08\x0c\x1f\x7f\x85\xa0\xad\u2028é🙂\U000e0001 <&>',
    "xs": [3, 1, 2],
    "words": ["b", "A", "a", "C"],
    "reals": [0.1, -0.0, 1e15, 1e16, 1e-4, 1.5e-5, 100.0, 1 / 3, 1e300, 5e-324, float("inf")],
    "huge": [2**64 - 1, -(2**70), 2**63 - 1],
    "nothing": None,
}

# One expression a line, or several between semicolons.
EXPRESSIONS = r"""
1; 1.5; 1e3; 2E-2; true; False; none; None; nothing; nobody; 'a' "b" 'c'; (); (1,); 1, 2; [1, s,]
'\n\t\\\'\"\a\b\f\v\r\0\101\x41\u00e9\U0001F642\d'; '}}'; {'a': {'b': 1}}; {'a': 1, 'a': 2, 3: 4}
messages; reals; huge; huge[0] is integer; [odd, "it's", nobody]; {1: 'a'}[1.0]; [[1, 2]].0.1
1 + 2 * 3 - 4; 7 / 2; 6 / 3; -7 // 2; 7 // -2; -7 % 3; 7 % -3; 6 % -3; 1.5 * 2; true + 1; 0.1 + 0.2
- -1; +true; -0.0; -xs[0] | abs; 1 ~ 2 * 3; 1 - 0.5; s + s; xs + [4]; (1,) + (2,); 'ab' * 3
2 * [0]; 'a' * -1; nobody ~ none ~ xs; 1 < 2 < 3; 3 > 2 > 2; 1 == 1.0 == true; 2 <= 2; 2 >= 2.5
'é' > 'z'; 'a' < 'ab'; [1, 2] < [1, 3]; [1] < [1, 0]; [1] == (1,); nobody == nothing; 1 != '1'
nobody == nobody; {'a': 1, 'b': 2} == {'b': 2, 'a': 1}; {'a': 1} == {'b': 1}; '世' in s; '' in s
2 in xs; 'type' in schema; 'x' not in words; 1 in nobody; nobody in schema; not 1 in xs
0 or '' or 'x'; 1 and [] and 2; not {}; not 0.0; 1 or nobody.x; 1 if xs else 2; 1 if false
1 if false else 2 if false else 3; s[1]; s[-1]; s[-6]; s[-7]; s[6]; s[1:4]; s[-2:]; s[:-4]; s[4:2]
s[::-1]; s[5:0:-2]; s[-99:99]; xs[-1]; xs[3]; xs[1:]; xs[::-1]; xs[:0]; xs[-9::2]; xs[9:-9:-1]
(1, 2)[1:]; xs['a']; nothing.a; nothing[0]; schema.type; schema['items']; schema.items is callable
schema.pop; schema['pop']; messages[0]['items'] is defined; s.title is defined; s.text is defined
xs.append is defined; s.__class__; schema[xs]; range(3) | list; range(5, 0, -2) | list
range(2, 1) | list; range(1, 9, 3)[-1]; range(4) | length; dict(a=1); dict(schema, type=0)
dict([('a', 1)] + [['b', 2]]); namespace({'a': 1}, b=2).a; namespace().a
strftime_now('%Y-%m-%d, %d %b %Y, %B %-d %A %a %e %j %y %F %% é')
' a\n'.strip(); messages[1].content.strip(); s.strip('🙂añ'); s.lstrip('ña'); s.rstrip('c🙂')
' a '.lstrip(); ' a '.rstrip(none); 'aa'.strip('a'); s.startswith('añ'); s.endswith(('x', '🙂'))
s.endswith(''); 'a'.startswith('ab'); ' a  b\u2003c '.split(); ' a b c '.split(none, 1); ''.split()
'a,,b,'.split(','); 'a--b--c'.split('--', 1); ''.split(','); 'a b'.split(maxsplit=0)
'aaa'.replace('aa', 'b'); s.replace('', '-'); ''.replace('', '-'); 'aaa'.replace('a', '', 2)
s.find('c'); s.find('x'); '-'.join(words); '<{}|{}> {{}}'.format(1, s); 'Straße ǆ ﬁ İ'.upper()
'ÀΣ ΟΔΟΣ Σ İ'.lower(); 'éCOLE x'.capitalize(); "it's a-b ßx".title(); schema.get('type')
schema.get('x'); schema.get('x', 1); messages[2].get('content', 1); schema.items() | list
schema.keys() | list; schema.values() | length; 'a' in schema.keys(); schema.keys()[0]
nobody | default('x'); none | default('x'); '' | d('x', true); nobody | default; xs | string
1 | trim; nobody | trim; 'xax' | trim('x'); s | upper; true | lower; 'aB' | capitalize
"it's a-b (cD)" | title; 121 | replace(1, 'x', 1); 'a\n\nb\r\nc\n' | indent; '' | indent(first=true)
'a\n\nb' | indent(2, true, true); 'a\u2028b' | indent('> '); '<' | safe + odd; odd + '<' | safe
('<' | safe ~ '<') + '<'; (' <' | safe | trim | upper)[:1] + '>'; '<' | safe | tojson + '<'
messages | tojson; odd | tojson; odd | tojson(true); reals | tojson; huge | tojson
schema | tojson(indent=2); xs | tojson(indent=0); xs | tojson(indent='\t'); (1, 2) | tojson
schema | tojson(separators=(',', ':'), sort_keys=true); {1: 2, none: 3, 1.5: true} | tojson
' 12 ' | int; '-1.9' | int; '1e2' | int; 'x' | int; '' | int(7); 2.9 | int; none | int; true | int
'nan' | int; '1 2' | int; '.' | float; '.5' | float; '-Inf' | float; 3 | float; '1e' | float(1)
-1.5 | abs; s | length; schema | count; nobody | length; s | list; schema | list; nobody | list
s | reverse; xs | reverse | list; xs | select | reverse; xs | first; s | last; [] | first
schema | last; schema | items | list; nobody | items | list; xs | join; xs | join(', ')
messages | join('/', attribute='role'); xs | sum; messages[1:] | sum(attribute='meta.n', start=1)
xs | min; words | max; words | max(true); [] | min; messages | min(attribute='role')
words | unique | list; [1, 1.0, 2] | unique | list; xs | sort; words | sort; words | sort(true)
words | sort(case_sensitive=true); messages | sort(attribute='role'); schema | dictsort
schema | dictsort(true); {'a': 2, 'b': 1} | dictsort(by='value'); words | map('upper') | list
words | map('replace', 'a', 'x') | join; messages | map(attribute='role') | list
messages | map(attribute='meta.n', default=0) | list; none | map('upper') | list
[0, 1, ''] | select | list; xs | reject('odd') | list; xs | select('>', 1) | list
messages | selectattr('role', 'equalto', 'user') | list; messages | rejectattr('content') | list
messages | selectattr('meta', 'defined') | list | length; not [] | select
schema | items | rejectattr('0', 'in', ['a', 'B']) | list; 4 is even; 4 is odd; 9 is divisibleby 3
1 is in xs; 1 is not eq(1); 1 is ne 2; 1 is lt 2; 1 is le 1; 1 is gt 1; 1 is ge 1
1 is sameas true; true is sameas true; nothing is sameas none; 1 is number and 2 is number
"""

STATEMENTS = [
    "",
    "a\n\n",
    "a\r\nb\rc\r\n",
    "{ a } {{ '\\\nb' }} #} %}",
    "{% if 0 %}a{% elif xs %}b{% else %}c{% endif %}{% if 0 %}a{% else %}c{% endif %}",
    "{% for m in messages %}{{ loop.index, loop.index0, loop.first, loop.last, loop.length }}"
    "{{ loop.revindex, loop.revindex0, loop.previtem, loop.nextitem, m.content }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ x, loop.index, loop.last, loop.length }}{% endfor %}",
    "{% set n = namespace(done=0) %}"
    "{% for x in xs if not n.done %}{{ x }}{% set n.done = x == 1 %}{% endfor %}",
    "{% for k, (a, b) in [(1, 'xy')] %}{{ k, a, b }}{% endfor %}",
    "{% for c in s %}{{ c }}.{% endfor %}",
    "{% for x in nobody %}a{% else %}b{% endfor %}{% for x in xs %}a{% else %}b{% endfor %}",
    "{% for x in xs %}{% continue %}{% else %}b{% endfor %}",
    "{% for x in xs %}{% for y in xs %}{% if y == 1 %}{% break %}{% endif %}{{ y }}{% endfor %}"
    "{% if x == 1 %}{% continue %}{% endif %}{{ loop.index }}{% endfor %}",
    "{% set a = 0 %}{% for x in xs %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a, x }}",
    "{% if 1 %}{% set s = s[0] %}{% endif %}{% set a, b = 1, 2 %}{{ s, a, b }}",
    "{% set a | trim | upper %} x{% set b = 1 %}{{ b }} {% endset %}{{ a, b }}",
    "{% filter upper | replace('A', 'b') %}a{{ s }}{% endfilter %}",
    "a{% generation %}\n{% set b = 1 %}{{ b }}{% endgeneration %}{{ b }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ f(1), f(1, c=3), f(b=1) }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(50) | length }}",
    "{% macro f() %}{{ a, x }}{% endmacro %}{% set a = 1 %}{% for x in xs %}{{ f() }}{% endfor %}",
    "{% macro f(a) %}{% macro g() %}{{ a }}{% endmacro %}{{ h(g) }}{% endmacro %}"
    "{% macro h(k, a=0) %}{{ k() }}{% endmacro %}{{ f(7) }}",
    "{% set a = s + '1' %}{% set b = a + '2' %}{% set c = a + '3' %}{% set d = a[:-1] + '4' %}"
    "{% set e = '5' + b %}{% set f = '6' + e %}{% set g = '7' + e %}{{ a, b, c, d, e, f, g }}",
    "{% set a = xs + [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{{ a, b, c }}",
    "{% set d = {'a': 1} %}{% set n = namespace(d) %}{% set n.a = 2 %}{{ d, n.a, n['a'] }}",
    "{% if false %}{{ s | from_json }}{% endif %}",
    "a{{ raise_exception('no ' ~ s) }}",
]

TESTS = "defined undefined none boolean integer float number string mapping sequence iterable"
TESTS += " callable true false"
SPECIMENS = "nobody, none, true, false, 0, 1, 1.0, s, xs, (), range(1), schema, schema.keys()"
SPECIMENS += ", xs | select, namespace(), range"

ERRORS = """
nobody.a; nobody[0]; nobody + 1; nobody(); s + 1; s + none; 1 < 'a'; 1 / 0; 1 % 0; -s; 1 in s
xs in schema; xs[::0]; nothing[1:]; none | length; xs | select | length; xs | select | tojson
nobody | tojson; nobody | int; xs | items | list; xs.append(1); schema.update({}); s.split('')
s | replace; s | trim(1, 2); range(100001); range(1.0); range(1, 2, 0); ''.join(xs); [1, s] | sort
1 +; (1; 'a; f(a=1, 2); 1 2; '\\x4'; s.__class__.__mro__; dict([1]); '{}'.format()
"""

BAD_STATEMENTS = [
    "{% if 1 %}",
    "{% endif %}",
    "{% if 1 %}{% endfor %}",
    "{# a",
    "{% break %}",
    "{% for x in none %}{% endfor %}",
    "{% set a, b = xs %}",
    "{% set schema.a = 1 %}",
    "{% set xs[0] = 1 %}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}",
]


def printed(expressions):
    pieces = expressions.strip().replace("\n", "; ").split("; ")
    return ["{{ " + piece + " }}" for piece in pieces]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize(
    "source",
    printed(EXPRESSIONS)
    + STATEMENTS
    + [f"{{% for v in {SPECIMENS} %}}{{{{ v is {t} }}}}{{% endfor %}}" for t in TESTS.split()],
)
def test_renders_as_jinja_does(source, tmp_path):
    want = theirs(source, VARIABLES)
    assert want.kind != "refused"
    assert ours(source, VARIABLES, tmp_path) == want


@pytest.mark.parametrize("source", printed(ERRORS) + BAD_STATEMENTS)
def test_fails_where_jinja_does(source, tmp_path):
    assert theirs(source, VARIABLES).kind == "refused"
    got = ours(source, VARIABLES, tmp_path)
    assert got.kind == "refused"
    assert got.text.startswith("chat: line 1: ")


def test_white_space_around_tags(tmp_path):
    draw = random.Random(1).choice
    tags = ["{%< set a = 1 >%}", "{#< note >#}", "{{< 1 >}}"]
    for _ in range(300):
        source = ""
        for _ in range(6):
            source += "".join(draw(["", " ", "\t", "\n", "\r\n", "x", "\u2003"]) for _ in range(3))
            tag = draw(tags)
            after = draw(["", "-"] if tag == tags[2] else ["", "", "-", "+"])
            source += tag.replace("<", draw(["", "", "-", "+"])).replace(">", after)
        source += draw(["", "\n", " \n\n"])
        assert ours(source, {}, tmp_path) == theirs(source, {}), repr(source)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("{% include 'chat.jinja' %}", "the tag 'include'"),
        ("{% import 'chat.jinja' as a %}", "the tag 'import'"),
        ("{% extends 'chat.jinja' %}", "the tag 'extends'"),
        ("{% raw %}{% endraw %}", "the tag 'raw'"),
        ("{% for x in xs recursive %}{% endfor %}", "'recursive'"),
        ("{% for x in xs %}{{ loop.cycle(1) }}{% endfor %}", "'loop.cycle'"),
        ("{% macro f() %}{{ varargs }}{% endmacro %}", "'varargs'"),
        ("{{ s | wordwrap }}", "the filter 'wordwrap'"),
        ("{{ xs | map('round') | list }}", "the filter 'round'"),
        ("{{ s is lower }}", "the test 'lower'"),
        ("{{ s.zfill(9) }}", "'zfill'"),
        ("{{ lipsum() }}", "'lipsum'"),
        ("{{ s | int(base=16) }}", "'base'"),
        ("{{ '1_0' | int }}", "'1_0'"),
        ("{{ 2 ** 3 }}", "'**'"),
        ("{{ range(*xs) }}", "'*'"),
        ("{{ '%d' % 1 }}", "'%'"),
        ("{{ '{0}'.format(1) }}", "'format'"),
        ("{{ huge[2] + 1 }}", "64 bits"),
        ("{{ huge[0] + 1 }}", "64 bits"),
        ("{{ xs | select }}", "a generator"),
        ("{% set g = xs | select %}{{ g | list, g | list }}", "a second pass"),
        ("{{ strftime_now('%c') }}", "'%c'"),
        ("{{ namespace(_a=1) }}", "'_a'"),
        (
            "{% set n = namespace() %}{% for x in xs %}{% macro f() %}{% endmacro %}"
            "{% set n.f = f %}{% endfor %}{{ n.f() }}",
            "calling 'f' after",
        ),
        (
            "{% set n = namespace() %}{% for x in xs %}{% set n.a = loop %}{% endfor %}"
            "{{ n.a.last }}",
            "'loop' after",
        ),
    ],
)
def test_the_rest_is_refused_by_name_and_line(source, name, tmp_path):
    got = ours("{# one\n#}{{ 'two\n' }}" + source + "\n\nfive", VARIABLES, tmp_path)
    assert got.kind == "refused"
    assert got.text.startswith("chat: line 3: ")
    assert name in got.text


def test_a_template_must_be_utf8(tmp_path):
    assert ours(b"a\n\xff", {}, tmp_path).text == "chat: line 2: the template is not UTF-8"


def repeated(start, step, times, end=""):
    loop = f"{{% for i in range({times}) %}}{{% set n.a = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(a={start}) %}}{loop}{end}"


def forever(body):
    loop = "{% for i in range(99999) %}"
    return "{% set big = 'ab' * 500000 %}" + 2 * loop + body + 2 * "{% endfor %}"


RUNAWAYS = {
    "loops": (forever(""), "steps"),
    "searching": (forever("{% set a = 'ac' in big %}"), "steps"),
    "measuring": (forever("{% set a = big | length %}"), "steps"),
    "floats": (forever("{{ i / 7 }}"), "steps"),
    "output": (forever("{{ big }}"), "MiB of text"),
    "forking": (
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}",
        "steps",
    ),
    "doubling a string": (repeated("'a'", "n.a ~ n.a", 99), "MiB of memory"),
    "doubling a list": (repeated("[1]", "n.a + n.a", 99), "MiB of memory"),
    "multiplying": ("{{ [s] * 9999999999999 }}", "MiB of memory"),
    "a range": ("{{ range(9999999999999) | list }}", "items"),
    "comparing a tree": (repeated("1", "[n.a, n.a]", 99, "{{ n.a == n.a }}"), "steps"),
    "printing a tree": (repeated("[]", "[n.a, n.a]", 99, "{{ n.a }}"), "steps"),
    "a deep value": (repeated("1", "[n.a]", 9999, "{{ n.a | tojson }}"), "levels"),
    "a deep order": (repeated("1", "[n.a]", 9999, "{{ n.a < [n.a] }}"), "levels"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "levels"),
    "mapping maps": ("{{ s | map(" + "'map', " * 999 + ") | list }}", "levels"),
    "a long chain": ("{{ s" + " | trim" * 50000 + " }}", "levels"),
    "brackets": ("{{ " + "(" * 50000, "nests"),
    "signs": ("{{ " + "- " * 50000, "nests"),
    "nots": ("{{ " + "not " * 50000, "nests"),
    "tags": ("{% if 1 %}" * 50000, "nests"),
    "arguments": ("{{ range(" + "1, " * 5000 + ") }}", "variables"),
    "size": ("a" * 600000, "KiB"),
}


@pytest.fixture
def small_stack():
    """For the programs that the test starts. A sanitizer's frames fit too."""
    before = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (2 << 20, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_STACK, before)


@pytest.mark.usefixtures("small_stack")
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_meets_a_limit(name, tmp_path):
    source, limit = RUNAWAYS[name]
    got = ours(source, VARIABLES, tmp_path)
    assert got.kind == "refused"
    assert "limit" in got.text
    assert limit in got.text


@pytest.mark.parametrize(
    "step",
    [
        "n.out + '<' + m.role + '>' + m.content | trim + '\\n'",
        "(m | tojson) ~ n.out",
        "n.out ~ messages[loop.index0:] | length ~ m.content.split('</think>')[-1]",
    ],
)
def test_a_long_conversation_renders(step, tmp_path):
    variables = {"messages": [{"role": "user", "content": f"{i} é " * 150} for i in range(4000)]}
    source = (
        "{% set n = namespace(out='', seen=[]) %}{% for m in messages %}"
        f"{{% set n.out = {step} %}}{{% set n.seen = n.seen + [m] %}}"
        "{% endfor %}{{ n.out }}{{ n.seen | length }}"
    )
    # Jinja copies the whole text for each +, so there the short terms are joined first.
    want = theirs(re.sub(r"(?<=n\.out \+ )(.*?)(?= %})", r"(\1)", source), variables)
    assert len(want.text) > 4_000_000
    assert ours(source, variables, tmp_path) == Outcome("text", want.text)


@pytest.mark.skipif(not SHIM.exists(), reason="this build has no fault shim")
def test_any_allocation_may_fail(tmp_path):
    """The arenas take memory in blocks, so only a long template fails at many different places."""
    pieces = printed(EXPRESSIONS) + STATEMENTS[4:-1]
    source = "".join(f"{{% filter trim %}}{piece}{{% endfilter %}}" for piece in pieces) * 12
    assert ours(source, VARIABLES, tmp_path).kind == "text"

    def run(**fault):
        env = ENVIRONMENT | {"LD_PRELOAD": str(SHIM), "FAULT_CALLS": "alloc"} | fault
        files = tmp_path / "chat.jinja", tmp_path / "variables.json"
        return subprocess.run([DRIVER, *files], capture_output=True, env=env, check=False)

    whole = run(FAULT_TOTAL=str(tmp_path / "total")).stdout
    for at in range(1, int((tmp_path / "total").read_text().split()[-1]) + 1):
        done = run(FAULT_AT=str(at), FAULT_ACTION="fail")
        assert (done.returncode, done.stdout) in [(0, whole), (1, b"")], at
