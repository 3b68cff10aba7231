#include "probes/plan/hazards.h"

#include <linux/seccomp.h>
#include <signal.h>

#include "compat/kernel/features.h"
#include "compat/util/array.h"
#include "compat/util/text.h"
#include "symbolize/go/binary.h"
#include "symbolize/space/library.h"

/* clang-format off */

/* With these a signal can move to another stack, or walk or unwind this one, at any instruction. */
static const char *const hazards_anywhere[] = {
    "sigaltstack", "swapcontext", "setcontext", "pthread_setcanceltype", "backtrace",
    "unw_backtrace", "_Unwind_Backtrace", "_ULx86_64_init_local", "_Ux86_64_init_local", NULL,
};

/* HotSpot and V8, which walk stacks themselves. */
static const char *const stack_walkers[] = {"gHotSpotVMStructs", "_ZN2v82V810GetVersionEv", NULL};

/* These unwind a waiting thread, run inside malloc, or bring in code that might. */
static const char *const hazards_while_waiting[] = {
    "pthread_cancel", "__malloc_hook", "__free_hook", "dlopen", "dlmopen", NULL,
};

/* These unwind, return twice, or act on who called them. */
static const char *const hazards_in_callees[] = {
    "pthread_exit", "thrd_exit", "_setjmp", "setjmp", "__sigsetjmp", "getcontext", "vfork", "clone",
    "dlsym", "dlvsym", "mcount", "__fentry__", NULL,
};

static const char *const exception_calls[] = {
    "__cxa_throw", "__gxx_personality_v0", "_Unwind_RaiseException", "_Unwind_Resume", NULL,
};

static const char *const signal_calls[] = {"sigaction", "signal", "__sysv_signal", "sigset", NULL};

/* Their code cannot be proved harmless, since it can be cancelled or fail a consistency check. */
static const char *const plain_calls[] = {
    "accept", "accept4", "close", "connect", "epoll_pwait", "epoll_wait", "fcntl", "fdatasync",
    "fsync", "msync", "open", "openat", "poll", "ppoll", "pread", "preadv", "pselect", "pwrite",
    "pwritev", "read", "readv", "recv", "recvfrom", "recvmsg", "select", "send", "sendmsg", "sendto",
    "waitpid", "write", "writev",
    "clock_nanosleep", "nanosleep", "sleep", "usleep",
    "pthread_cond_broadcast", "pthread_cond_signal", "pthread_cond_timedwait", "pthread_cond_wait",
    "pthread_mutex_lock", "pthread_mutex_trylock", "pthread_mutex_unlock", "pthread_rwlock_rdlock",
    "pthread_rwlock_unlock", "pthread_rwlock_wrlock", "sem_post", "sem_wait",
    "calloc", "free", "malloc", "realloc", NULL,
};

/* clang-format on */

bool exposure_is_c_library(const struct module *module)
{
    static const char *const parts[] = {"c", "pthread", "dl", "rt", "ld", "ld-linux-x86-64"};

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        if (library_is_named(basename(module->path), parts[i]))
            return true;
    }
    return false;
}

bool exposure_is_plain_call(const struct module *module, uint64_t address)
{
    bool in_c_library = exposure_is_c_library(module);

    for (const char *const *name = plain_calls; in_c_library && *name; name++) {
        const struct symbol *symbol = elf_file_export(module->file, *name);

        if (symbol && symbol->address == address)
            return true;
    }
    return false;
}

/* A program holds only what it uses; a library also defines what nobody uses. */
static const char *find_use(const struct module *module, bool is_program, const char *const *names)
{
    for (; *names; names++) {
        if (elf_file_imports(module->file, *names) ||
            (is_program && elf_file_symbol(module->file, *names)))
            return text_format("%s uses %s", module->path, *names);
    }
    return NULL;
}

static const char *find_anywhere(const struct module *module, bool is_program)
{
    if (go_binary_of(module->file) || go_binary_suspected(module->file))
        return "the process runs Go code";
    for (const char *const *name = stack_walkers; *name; name++) {
        if (elf_file_export(module->file, *name))
            return text_format("%s walks stacks", module->path);
    }
    return find_use(module, is_program, hazards_anywhere);
}

static const char *find_exceptions(const struct module *module, bool is_program)
{
    uint64_t address;
    size_t size;

    /* An unwinder that is linked in and stripped shows only by the tables that it reads. */
    if (elf_file_section(module->file, ".gcc_except_table", &address, &size))
        return text_format("%s handles exceptions", module->path);
    return find_use(module, is_program, exception_calls);
}

/* A handler for a fault can throw or walk the stack from the middle of any function. */
static const char *find_in_status(struct process *process)
{
    const uint64_t faults = 1 << (SIGSEGV - 1) | 1 << (SIGBUS - 1) | 1 << (SIGFPE - 1);
    const char *reason = NULL;
    char *status;
    size_t size;

    if (process_read_file(process, "status", &status, &size) < 0)
        return "the process's status cannot be read";

    const char *caught = strstr(status, "\nSigCgt:");
    if (!caught || strtoull(caught + strlen("\nSigCgt:"), NULL, 16) & faults)
        reason = "the process handles faults itself";
    else if (strstr(status, "\nx86_Thread_features:\tshstk"))
        reason = "the process has a shadow stack";
    free(status);
    return reason;
}

static const char *find_in_process(struct process *process)
{
    if (!process)
        return "any process may map the file";
    if (!feature_available(FEATURE_SECCOMP_SAFE_RETURNS))
        return "on this kernel a seccomp filter can kill the process for one";
    if (process_seccomp_mode(process) == SECCOMP_MODE_STRICT)
        return "the process is in strict seccomp mode";
    return find_in_status(process);
}

struct exposure exposure_of(struct space *space)
{
    struct exposure found = {.anywhere = find_in_process(space ? space_process(space) : NULL)};
    const struct module *module;
    const char *signals = NULL, *exceptions = NULL;
    bool has_c_library = false;

    for (size_t i = 0; !found.anywhere && (module = space_module(space, i)); i++) {
        found.anywhere = find_anywhere(module, i == 0);
        /* It has all of the hazards, and uses them only when it is asked to. */
        if (exposure_is_c_library(module)) {
            has_c_library = true;
            continue;
        }
        found.while_waiting =
            found.while_waiting ?: find_use(module, i == 0, hazards_while_waiting);
        found.in_callees = found.in_callees ?: find_use(module, i == 0, hazards_in_callees);
        signals = signals ?: find_use(module, i == 0, signal_calls);
        exceptions = exceptions ?: find_exceptions(module, i == 0);
    }
    /* A signal's handler can throw out of whatever it interrupts. */
    if (!found.anywhere && signals && exceptions)
        found.anywhere = text_format("%s and %s", signals, exceptions);
    if (!has_c_library)
        found.while_waiting = "the C library cannot be told from the program";
    found.while_waiting = found.anywhere ?: found.while_waiting;
    found.in_callees = found.while_waiting ?: exceptions ?: found.in_callees;
    return found;
}
