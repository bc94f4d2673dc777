/* file_calls FOLDER do CALL...   makes each call, such as "rename a b", within the folder
 * file_calls FOLDER log [NAME]   adds a line to `log` with all that it holds, or with one file
 * file_calls FOLDER holds NAME TEXT...   succeeds if the file is one of the texts; "-" is no file
 */
#include <dirent.h>

#include "crashline.h"
#include "testing.h"

static int open_or_create(const char *name, int flags)
{
    return open_pool(name, O_WRONLY | O_CREAT | flags);
}

static void put(int fd, const char *text, off_t offset)
{
    MUST(pwrite(fd, text, strlen(text), offset) == (ssize_t)strlen(text)); /* the write */
    close(fd);
}

static void sync_file(const char *name)
{
    int fd = open_pool(name, O_RDONLY);
    MUST(fsync(fd) == 0);
    close(fd);
}

static void store_mapped(const char *name, const char *text)
{
    int fd = open_pool(name, O_RDWR);
    *(volatile char *)map_range(fd, PAGE, 0, MAP_SHARED) = text[0];
    close(fd);
}

static void link_unnamed(const char *name, const char *text)
{
    char path[32];
    int fd = open_pool(".", O_WRONLY | O_TMPFILE);
    put(dup(fd), text, 0);
    MUST(fsync(fd) == 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    MUST(linkat(AT_FDCWD, path, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0);
}

static void make_call(char *words)
{
    const char *verb = strtok(words, " ");
    const char *first = strtok(NULL, " ");
    const char *second = strtok(NULL, " ");
    const char *third = strtok(NULL, " ");
#define IS(name) (strcmp(verb, name) == 0)
    if (IS("create"))
        close(open_or_create(first, O_TRUNC));
    else if (IS("append"))
        put(open_or_create(first, O_APPEND), second, 0);
    else if (IS("append_dsync"))
        put(open_or_create(first, O_APPEND | O_DSYNC), second, 0);
    else if (IS("write"))
        put(open_or_create(first, 0), second, third ? strtol(third, NULL, 10) : 0);
    else if (IS("store"))
        store_mapped(first, second);
    else if (IS("tmpfile"))
        link_unnamed(first, second);
    else if (IS("truncate"))
        MUST(truncate(first, strtol(second, NULL, 10)) == 0);
    else if (IS("chmod"))
        MUST(chmod(first, strtol(second, NULL, 8)) == 0);
    else if (IS("fsync"))
        sync_file(first);
    else if (IS("syncfs"))
        MUST(syncfs(open_pool(".", O_RDONLY)) == 0);
    else if (IS("rename"))
        MUST(rename(first, second) == 0); /* the rename */
    else if (IS("exchange"))
        MUST(renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE) == 0);
    else if (IS("link"))
        MUST(link(first, second) == 0);
    else if (IS("symlink"))
        MUST(symlink(first, second) == 0);
    else if (IS("remove"))
        MUST(remove(first) == 0);
    else if (IS("mkdir"))
        MUST(mkdir(first, 0755) == 0);
    else if (IS("begin"))
        CRASHLINE_OP_BEGIN("commit");
    else if (IS("end"))
        CRASHLINE_OP_END();
    else
        MUST(!"a known call");
}

/* With `_` for a zero byte. */
static const char *contents_of(const char *path)
{
    static char text[PAGE + 1];
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        return "-";
    ssize_t bytes = read(fd, text, PAGE);
    MUST(bytes >= 0);
    close(fd);
    text[bytes] = 0;
    for (char *at = text; at < text + bytes; at++)
        *at = *at ? *at : '_';
    return text;
}

static void list(FILE *out, const char *folder)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    MUST(count >= 0);
    for (int i = 0; i < count; i++) {
        char path[PAGE];
        char target[PAGE] = "";
        snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        if (entries[i]->d_name[0] == '.')
            continue;
        if (readlink(path, target, sizeof target - 1) > 0) {
            fprintf(out, "%s->%s ", path + 2, target);
        } else if (entries[i]->d_type == DT_DIR) {
            fprintf(out, "%s/ ", path + 2);
            list(out, path);
        } else {
            fprintf(out, "%s=%s ", path + 2, contents_of(path));
        }
    }
}

static int holds(const char *name, char **texts)
{
    const char *found = contents_of(name);
    for (; *texts; texts++)
        if (strcmp(found, *texts) == 0)
            return 0;
    printf("%s holds \"%s\"\n", name, found);
    return 1;
}

/* `name` may be null. The runs that have a clock shift are on altered images. */
static void add_to_log(const char *folder, const char *name)
{
    const char *shift = getenv("CRASHLINE_CLOCK_SHIFT");
    if (shift && strcmp(shift, "0") != 0)
        return;
    FILE *log = fopen("log", "a");
    MUST(log && chdir(folder) == 0);
    if (name)
        fputs(contents_of(name), log);
    else
        list(log, ".");
    fputc('\n', log);
    fclose(log);
}

int main(int argc, char **argv)
{
    const char *verb = argv[2];
    if (IS("log")) {
        add_to_log(argv[1], argv[3]);
        return 0;
    }
    MUST(chdir(argv[1]) == 0);
    if (IS("holds"))
        return holds(argv[3], argv + 4);
    for (int i = 3; i < argc; i++)
        make_call(argv[i]);
    return 0;
}
