#include "start.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

enum { TRIES_MAX = 3000, PAUSE_MICROSECONDS = 10000 };

/* The host shows this line of the console. */
__attribute__((noreturn)) static void fail(const char *subject, const char *problem)
{
    printf("crashline guest: %s %s\n", subject, problem);
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    reboot(RB_POWER_OFF);
    _exit(1);
}

static void load_modules(void)
{
    glob_t found = {0};
    glob("/modules/*.ko", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        const int file = open(path, O_RDONLY);
        if (syscall(SYS_finit_module, file, "", 0) != 0) {
            char problem[200];
            snprintf(problem, sizeof problem, "cannot be loaded: %s", strerror(errno));
            fail(strchr(path, '-') + 1, problem);
        }
        close(file);
        unlink(path);
    }
    globfree(&found);
}

static int await(const char *device, const char *problem)
{
    for (int tries = 0; tries < TRIES_MAX; tries++) {
        const int file = open(device, O_RDWR);
        if (file >= 0)
            return file;
        usleep(PAUSE_MICROSECONDS);
    }
    fail(device, problem);
}

int start_guest(void)
{
    mkdir("/proc", 0755);
    mkdir(MOUNT_POINT, 0755);
    if (mount("dev", "/dev", "devtmpfs", 0, NULL) != 0 ||
        mount("proc", "/proc", "proc", 0, NULL) != 0)
        fail("/dev or /proc", "cannot be mounted. The kernel needs DEVTMPFS and PROC_FS");
    load_modules();
    close(await(DEVICE, "did not appear. The kernel needs ACPI_NFIT, BLK_DEV_PMEM and NVDIMM_PFN"));
    return await("/dev/vport0p1", "did not appear. The kernel needs VIRTIO_PCI and VIRTIO_CONSOLE");
}
