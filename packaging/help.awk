# Turns one help text into records, a line each, with tabs between the fields. COMMAND is empty
# for the overview.
#
#     command  COMMAND  name  summary
#     usage    COMMAND  text
#     text     COMMAND  paragraph
#     flag     COMMAND  -x  --name  VALUE  help
#     example  COMMAND  line

function flush() {
    if (record != "")
        print record
    record = ""
}

function begin(kind, fields) {
    flush()
    record = kind "\t" command "\t" fields
}

function begin_flag(line,    words, count, i, letter, name, value, help) {
    if (match(line, /   */)) {
        help = substr(line, RSTART + RLENGTH)
        line = substr(line, 1, RSTART - 1)
    }
    count = split(line, words, /,? /)
    for (i = 1; i <= count; i++) {
        if (words[i] ~ /^--/)
            name = words[i]
        else if (words[i] ~ /^-/)
            letter = words[i]
        else
            value = words[i]
    }
    begin("flag", letter "\t" name "\t" value "\t" help)
}

{ line = $0; sub(/^ +/, "", line) }

/^$/                    { flush(); section = ""; next }
/^Usage: /              { begin("usage", substr(line, 8)); next }
/^[A-Z][A-Za-z ]*:$/ && record == "" { section = line; next }
section == "Commands:"  { sub(/ +/, "\t", line); begin("command", line); next }
section == "Flags:" && /^  -/ { begin_flag(line); next }
section != "" && section != "Flags:" { begin("example", substr($0, 3)); next }
record == ""            { begin("text", line); next }
                        { record = record (record ~ /\t$/ ? "" : " ") line }
END                     { flush() }
