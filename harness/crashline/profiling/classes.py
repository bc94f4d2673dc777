"""Sorts system calls into the classes of Dubeyko, Guyot, Cargnini and Manzanares.

Their paper is "POSIX-based Operating System in the environment of NVM/SCM memory". In each class
the first string has the calls of its Table 3, by the kernel's names, and the second our additions.
"""

import re

OS_RELATED = ("process", "memory", "synchronization", "signal", "socket", "file object")
UNCLASSIFIED = "unclassified"
CLASSES = (*OS_RELATED, "metadata", "user data", UNCLASSIFIED)

_MEMBERS = {
    "process": (
        """arch_prctl clock_getres clock_gettime clock_settime clone execve exit exit_group geteuid
        getpgid getpgrp getpid getpriority getresgid getrlimit getrusage gettid getuid prctl
        prlimit64 sched_getaffinity sched_setaffinity set_tid_address setpriority setrlimit
        sysinfo uname unshare vfork""",
        """capget capset clone3 execveat fork get_thread_area getcpu getegid getgid getgroups
        getppid getrandom getresuid getsid gettimeofday ioprio_get ioprio_set kcmp
        landlock_add_rule landlock_create_ruleset landlock_restrict_self personality pidfd_open
        rseq sched_get_priority_max sched_get_priority_min sched_getattr sched_getparam
        sched_getscheduler sched_rr_get_interval sched_setattr sched_setparam sched_setscheduler
        seccomp set_thread_area setfsgid setfsuid setgid setgroups setns setpgid setregid
        setresgid setresuid setreuid setsid setuid time times""",
    ),
    "memory": (
        "brk madvise mprotect shmat shmctl shmdt shmget",
        """get_mempolicy map_shadow_stack mbind memfd_create memfd_secret migrate_pages mincore
        mlock mlock2 mlockall move_pages mseal munlock munlockall pkey_alloc pkey_free
        pkey_mprotect process_madvise process_vm_readv process_vm_writev set_mempolicy
        userfaultfd""",
    ),
    "synchronization": (
        """epoll_create epoll_create1 eventfd2 futex get_robust_list inotify_add_watch inotify_init
        inotify_init1 inotify_rm_watch nanosleep poll ppoll pselect6 select set_robust_list
        wait4""",
        """clock_nanosleep epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd fanotify_init
        fanotify_mark futex_requeue futex_wait futex_waitv futex_wake membarrier sched_yield
        semctl semget semop semtimedop timerfd_create timerfd_gettime timerfd_settime waitid""",
    ),
    "signal": (
        "kill restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack tgkill tkill",
        """alarm getitimer pause pidfd_send_signal rt_sigpending rt_sigqueueinfo rt_sigsuspend
        rt_sigtimedwait rt_tgsigqueueinfo setitimer signalfd signalfd4 timer_create timer_delete
        timer_getoverrun timer_gettime timer_settime""",
    ),
    "socket": (
        """bind connect getpeername getsockname getsockopt pipe pipe2 recvfrom recvmsg sendmmsg
        sendmsg sendto setsockopt shutdown socket socketpair""",
        """accept accept4 listen mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend
        mq_unlink msgctl msgget msgrcv msgsnd recvmmsg""",
    ),
    "file object": ("dup dup2 dup3 fadvise64 fcntl umask", "flock pidfd_getfd"),
    "metadata": (
        """access chdir chmod chown close creat fallocate fchmod fchmodat fstat fstatfs getcwd
        getdents getdents64 ioctl lgetxattr lseek lstat mkdirat newfstatat open openat quotactl
        rename renameat renameat2 rmdir stat statfs symlink symlinkat unlink unlinkat""",
        """chroot close_range faccessat faccessat2 fchdir fchmodat2 fchown fchownat fgetxattr
        flistxattr fremovexattr fsetxattr futimesat getxattr getxattrat lchown link linkat
        listxattr listxattrat llistxattr lremovexattr lsetxattr mkdir mknod mknodat
        name_to_handle_at open_by_handle_at openat2 quotactl_fd removexattr removexattrat setxattr
        setxattrat statx utime utimensat utimes""",
    ),
    "user data": (
        """fdatasync fsync ftruncate mmap munmap preadv pwrite64 pwritev read readahead readlink
        readlinkat readv truncate write writev""",
        """cachestat copy_file_range io_cancel io_destroy io_getevents io_pgetevents io_setup
        io_submit mremap msync pread64 preadv2 pwritev2 sendfile splice sync sync_file_range
        syncfs tee vmsplice""",
    ),
}
_CLASS_OF = {call: name for name, lists in _MEMBERS.items() for call in " ".join(lists).split()}

_WAITS = re.compile(
    r"futex(_waitv?)?|wait(4|id)|(clock_)?nanosleep|p?poll|select|pselect6|epoll_p?wait2?"
    r"|sem(timed)?op|sched_yield|restart_syscall|pause|rt_sig(suspend|timedwait)|vfork|flock"
    r"|accept4?|connect|(recv|send)(from|to|m?msg)|msg(rcv|snd)|mq_timed\w+|io_p?getevents"
    r"|io_uring_enter"
)
_MOVES_BYTES = {"read", "readv", "write", "writev", "sendfile", "splice", "tee"}
_ON_A_STREAM = re.compile(r"\d+<(?:[^/]|/dev/(?:pts|tty|ptmx))")
_WAITING_FLAG = {"fcntl": "SETLKW", "clone": "CLONE_VFORK", "clone3": "CLONE_VFORK"}


def class_of(name: str) -> str:
    return _CLASS_OF.get(name, UNCLASSIFIED)


def can_sleep(name: str, arguments: str) -> bool:
    """Whether the call may wait for another process, a peer or the clock, rather than a disk."""
    if name in _MOVES_BYTES:
        return bool(_ON_A_STREAM.match(arguments))
    if name in _WAITING_FLAG:
        return _WAITING_FLAG[name] in arguments
    return bool(_WAITS.fullmatch(name))
