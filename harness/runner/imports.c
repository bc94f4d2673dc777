/* Inside a checker: tells the access log when it is Python's `import` that lists a folder.
 *
 * `import` lists the script's folder only to find modules. The system calls are the same as those
 * of a checker that looks for the workload's files, so the interpreter is asked who is calling.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runner.h"

/* These are null in a process without Python. */
#define FROM_PYTHON extern __attribute__((weak, visibility("default")))
FROM_PYTHON int Py_IsInitialized(void);
FROM_PYTHON void *PyGILState_GetThisThreadState(void);
FROM_PYTHON int PyGILState_Ensure(void);
FROM_PYTHON void PyGILState_Release(int);
FROM_PYTHON void *PyEval_GetGlobals(void);
FROM_PYTHON void *PyDict_GetItemString(void *, const char *);
FROM_PYTHON const char *PyUnicode_AsUTF8(void *);

static bool is_called_by_importlib(void)
{
    if (!Py_IsInitialized || !Py_IsInitialized() || !PyGILState_GetThisThreadState())
        return false;
    int lock = PyGILState_Ensure();
    void *globals = PyEval_GetGlobals();
    void *name = globals ? PyDict_GetItemString(globals, "__name__") : NULL;
    const char *module = name ? PyUnicode_AsUTF8(name) : NULL;
    bool is_importlib = module && (strstr(module, "importlib") == module ||
                                   strstr(module, "_frozen_importlib") == module);
    PyGILState_Release(lock);
    return is_importlib;
}

EXPORT DIR *opendir(const char *path)
{
    static __typeof__(&opendir) next;
    if (!next)
        next = (__typeof__(next))dlsym(RTLD_NEXT, "opendir");
    int saved = errno;
    if (is_called_by_importlib())
        while (syscall(SYS_access, IMPORT_PATH, F_OK) != 0 && errno == EINTR)
            continue;
    errno = saved;
    return next(path);
}
