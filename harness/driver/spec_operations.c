/* The operations of tla/abstract/Operations.tla. As there, a directory is given by a handle that
 * does not keep it alive, which is what resolving a path yields. */
#define XXH_INLINE_ALL
#include <stdlib.h>
#include <xxhash.h>

#include "../../fs-under-test/src/protocol.h"
#include "actors.h"
#include "directory.h"
#include "paths.h"
#include "scheduler.h"
#include "survey.h"

static char *next_word(char **rest)
{
    char *word = strsep(rest, " \n");
    if (!word || !*word)
        give_up("A task is cut short.");
    return word;
}

static uint64_t next_number(char **rest)
{
    return strtoul(next_word(rest), NULL, 10);
}

/* A directory's offset, its generation and a name; or 0. */
static const struct place *next_place(char **rest, struct place *place)
{
    *place = (struct place){.dir.inode = next_number(rest), .last = LAST_NAME};
    if (!place->dir.inode)
        return NULL;
    place->dir.generation = next_number(rest);
    const char *name = next_word(rest);
    place->name = (struct name){name, strlen(name), XXH3_64bits(name, strlen(name))};
    return place;
}

/* The library has no step around a lookup. Its result is the mode that it found, negated. */
static void look_up(struct simurgh *v, const struct place *place)
{
    struct found found;
    if (!place)
        give_up("A lookup needs a name.");
    reach_step("Call", 0);
    int error = dir_lookup(v, place->dir, &place->name, &found);
    reach_step("Return", error ? (uint64_t)-error : -(uint64_t)found.mode);
}

/* `KIND MODE FROM TO`. */
void perform_spec_operation(struct simurgh *v, const char *task)
{
    static const char *const kinds[] = {[CREATE] = "create",
                                        [LINK] = "link",
                                        [UNLINK] = "unlink",
                                        [RMDIR] = "rmdir",
                                        [RENAME] = "rename"};
    static struct place from, to;
    char text[TASK_BYTES], *rest = text;
    snprintf(text, sizeof text, "%s", task);
    const char *kind = next_word(&rest);
    if (strcmp(kind, "reap") == 0) {
        reap(v);
        return;
    }
    struct request request = {.mode = next_number(&rest)};
    request.from = next_place(&rest, &from);
    request.to = next_place(&rest, &to);
    umask(0);
    simurgh_refresh_identity(v);
    for (request.change = CREATE; request.change <= RENAME; request.change++) {
        if (strcmp(kind, kinds[request.change]) == 0) {
            change_directory(v, &request);
            return;
        }
    }
    look_up(v, request.from);
}
