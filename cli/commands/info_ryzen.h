/* `info` on a Ryzen AI pack, as text. */
#ifndef CLI_COMMANDS_INFO_RYZEN_H
#define CLI_COMMANDS_INFO_RYZEN_H

#include "base/json.h"

/* Renders the whole report of npk_ryzen_describe. */
void cli_render_pack(const npk_json *report);

#endif
