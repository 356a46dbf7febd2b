# Writes the zsh completion from help.awk's records.

function escape(text) {
    gsub(/[\\:[\]]/, "\\\\&", text)
    gsub(/'/, "'\"'\"'", text)
    return text
}

function add_flag(name, joiner,    action) {
    if (name == "")
        return
    action = $5
    if (gsub(/\|/, " ", action))
        action = "(" action ")"
    else
        action = $5 ~ /FILE|DIR|PATH|OUT|SOURCE|IMAGES|^[AW]$/ ? "_files" : " "
    flags[$2] = flags[$2] "            '" name ($5 == "" ? "" : joiner) "[" escape($6) "]" \
                ($5 == "" ? "" : ":" escape($5) ":" action) "' \\\n"
}

BEGIN { FS = "\t" }

$1 == "command" { names[++count] = $3; commands = commands "    '" $3 ":" escape($4) "'\n" }
$1 == "flag"    { add_flag($3, "+"); add_flag($4, "=") }

END {
    print "#compdef npu-pack"
    print "# zsh completion for npu-pack, made from its help."
    printf "local -a commands=(\n%s)\n", commands
    print "if ((CURRENT == 2)) || [[ $words[2] == help ]]; then"
    print "    _describe command commands"
    print "    return"
    print "fi"
    print "shift words"
    print "((CURRENT--))"
    print "case $words[1] in"
    for (i = 1; i <= count; i++)
        printf "    %s)\n        _arguments -S \\\n%s            '*:path:_files' ;;\n",
               names[i], flags[names[i]]
    print "esac"
}
