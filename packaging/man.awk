# Writes the scdoc page of `command`, or the overview if that is empty, from help.awk's records.

function escape(text) {
    gsub(/[\\*_]/, "\\\\&", text)
    return text ~ /^[-.#|:;[\]]/ ? "\\" text : text
}

function section(title, body) {
    if (body != "")
        printf "# %s\n\n%s\n", title, body
}

BEGIN { FS = "\t"; summary = "turn language models into the files that AMD's XDNA NPUs run" }

$1 == "command" && $3 == command { summary = $4 }
$2 != command   { next }
$1 == "command" { commands = commands "*npu-pack-" $3 "*(1)\n\t" escape($4) "\n\n" }
$1 == "usage"   { usage = escape($3) "\n" }
$1 == "text"    { text = text escape($3) "\n\n" }
$1 == "example" { gsub(/\\/, "&&", $3); examples = examples $3 "\n" }
$1 == "flag" {
    names = $3 ($3 != "" && $4 != "" ? ", " : "") $4
    gsub(/_/, "\\\\&", names)
    flags = flags "*" names "*" ($5 == "" ? "" : " _" escape($5) "_") "\n\t" escape($6) "\n\n"
}

END {
    page = "npu-pack" (command == "" ? "" : "-" command)
    printf "%s(1) \"%s\"\n\n", page, version
    section("NAME", page " - " escape(summary) "\n")
    section("SYNOPSIS", usage)
    section("DESCRIPTION", text)
    section("COMMANDS", commands)
    section("OPTIONS", flags)
    section("EXAMPLES", "```\n" examples "```\n")
    if (command != "")
        section("SEE ALSO", "*npu-pack*(1), for exit statuses and the environment\n")
}
