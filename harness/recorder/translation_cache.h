// SPDX-License-Identifier: GPL-2.0-or-later
/* Fills the fork server's translation cache from its runs. */
#ifndef CRASHLINE_TRANSLATION_CACHE_H
#define CRASHLINE_TRANSLATION_CACHE_H

#include "context.h"

void translation_cache_catch_up(Bool is_second_program);
void translation_cache_after_fork(void);
void translation_cache_note_translation(Addr address);

#endif
