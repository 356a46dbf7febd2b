/* The texts that calibration starts from. They share nothing with the one that `eval` measures on.
 * Variety matters more than length: they must wake the channels that any text would. */
#include "command/import/corpus.h"

/* clang-format off */
const npk_built_in_text npk_quick_texts[] = {
    {.user = "How many bees live in a hive, and what do they do all winter?",
     .answer = "A healthy colony has about **50,000** workers in July, but far fewer by spring.\n\n"
               "- They huddle around the queen, shivering to keep her warm.\n"
               "- They eat stored honey (roughly 20 kg).\n\n"
               "If you keep bees yourself, don't open the lid on a cold day!"},
    {.plain = "In March 1912, Captain Scott's party died only eleven miles from a depot of food. "
              "\"We took risks,\" he wrote. Historians still argue whether bad luck, poor planning "
              "or the Royal Navy's distrust of dogs was to blame; the Norwegians, meanwhile, had "
              "sailed home."},
    {.plain = "class Stack:\n    \"\"\"Keeps at most `limit` entries.\"\"\"\n\n"
              "    def push(self, entry, *, replace=False):\n"
              "        while len(self._data) >= self.limit:  # drop the oldest\n"
              "            del self._data[0]\n        self._data.append((time.time(), entry))\n"},
    {.plain = "Protein folding is driven mainly by the hydrophobic effect. If the free energy G = H "
              "- TS falls by 12.5 kJ/mol, then over 99% of molecules are folded. However, most "
              "drugs fail in clinical trials because patients differ, and governments rarely fund "
              "such research."},
    {.plain = "static bool read_header(FILE *in, struct header *h) {\n\tif (!fgets(h->name, 64, in))"
              " return false;\n}\n<a href=\"/docs/index.html\">Übersicht</a> ¿Dónde está mi "
              "maleta? 请把窗户关上。 Спасибо"},
    {0},
};

const npk_built_in_text npk_openings[] = {
    {.plain = "The history of"},
    {.user = "Explain how a refrigerator works."},
    {.plain = "import os\nimport sys\n\n\nclass"},
    {.plain = "She opened the letter and"},
    {.user = "Write a Python function that merges overlapping intervals."},
    {.plain = "Scientists have long known that"},
    {.plain = "#include <stdio.h>\n#include <string.h>\n\nstatic"},
    {.user = "A shop sells pens at 3 for $2. What do 21 pens cost? Reason step by step."},
    {.plain = "LONDON, 4 May -"},
    {.plain = "# Installation\n\n"},
    {.user = "I can't sleep before exams. Any advice?"},
    {.plain = "In 1648,"},
    {.plain = "export async function"},
    {.user = "Tell me a story about a fox who finds a key."},
    {.plain = "Theorem 2. Let"},
    {.plain = "My grandmother always"},
    {.user = "Compare the causes of the French and the American revolutions."},
    {.plain = "Patients with"},
    {.plain = "public class Account {\n    private"},
    {.user = "Plan three days in Kyoto on a small budget."},
    {.plain = "The court held that"},
    {.plain = "Ingredients:\n"},
    {.user = "Why does my shell script fail on names with spaces? Show a fix."},
    {.plain = "Most species of"},
    {.plain = "La ville de"},
    {.user = "Draft an email that asks a supplier for a refund."},
    {.plain = "Inflation,"},
    {.plain = "def test_"},
    {.user = "What is the derivative of x^2 * sin(x), and why?"},
    {.plain = "\"Are you sure?\" he asked."},
    {.plain = "Abstract\n\nWe"},
    {.user = "请介绍一下中国的茶文化。"},
    {.plain = "With ten minutes left in the final,"},
    {.plain = "CREATE TABLE"},
    {.user = "Is it ever right to break a promise? Argue both sides."},
    {.plain = "Volcanoes"},
    {.plain = "Q: How do I"},
    {.user = "Give me a JSON description of three planets."},
    {.plain = "Born in"},
    {.plain = "use std::collections::HashMap;\n\n"},
    {.user = "¿Cómo se prepara una buena tortilla de patatas?"},
    {.plain = "When children learn"},
    {.plain = "A computer network"},
    {.user = "Write a short poem about autumn, and then explain its images."},
    {.plain = "The album,"},
    {.plain = "Die Regierung"},
    {.user = "What should I know before I take out a mortgage?"},
    {.plain = "Chapter 1\n\nIt was"},
    {.plain = "<!DOCTYPE html>\n"},
    {.user = "Summarise the plot of Macbeth for a ten-year-old."},
    {.plain = "To replace a"},
    {.plain = "Light travels"},
    {.user = "Write a JavaScript class for a queue, with comments."},
    {.plain = "Police said on Monday"},
    {.plain = "I bought this"},
    {.user = "Hello! What can you do?"},
    {.plain = "The population of"},
    {.plain = "import numpy as np\n\n#"},
    {.user = "Correct the grammar, and list your changes: Me and him goes there yesterday."},
    {.plain = "According to Buddhist"},
    {.plain = "Problem 7. If"},
    {.user = "How do neural networks learn?"},
    {.plain = "Early farmers"},
    {.plain = "Honestly, I think"},
    {0},
};
/* clang-format on */
