/* `info` on a Ryzen AI pack, as text. */
#ifndef NPK_CLI_PACK_INFO_H
#define NPK_CLI_PACK_INFO_H

#include "base/json.h"

/* Renders the whole report of npk_ryzen_describe. */
void cli_render_pack(const npk_json *report);

#endif
