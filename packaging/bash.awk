# Writes the bash completion from help.awk's records.

BEGIN { FS = "\t" }

$1 == "command" { commands = commands " " $3 }
$1 == "flag" {
    flags[$2] = flags[$2] " " ($4 != "" ? $4 : $3)
    if ($5 ~ /\|/) {
        gsub(/\|/, " ", $5)
        choices = choices "    " $2 ":" ($4 != "" ? $4 : $3) ":*) words='" $5 "' ;;\n"
    }
}

END {
    print "# bash completion for npu-pack, made from its help. Anything else completes as a path."
    print "_npu_pack() {"
    print "    local current=${COMP_WORDS[COMP_CWORD]} words="
    print "    case ${COMP_WORDS[1]}:${COMP_WORDS[COMP_CWORD - 1]}:$current in"
    printf "%s", choices
    count = split(commands, names, " ")
    for (i = 1; i <= count; i++)
        print "    " names[i] ":*:-*) words='" substr(flags[names[i]], 2) "' ;;"
    print "    help:help:*) words='" substr(commands, 2) "' ;;"
    print "    esac"
    print "    ((COMP_CWORD > 1)) || words='help --help --version" commands "'"
    print "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")"
    print "}"
    print "complete -o default -F _npu_pack npu-pack"
}
