/* The text that eval predicts unless it is given one. Nothing may be tuned or calibrated on it. */
#ifndef NPK_COMMAND_RUN_EVAL_TEXT_H
#define NPK_COMMAND_RUN_EVAL_TEXT_H

#include "base/memory.h"

const char *npk_eval_text(npk_arena *arena); /* NULL if memory runs out */

#endif
