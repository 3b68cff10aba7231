#include "symbolize/go/goroutines.h"

#include <stdlib.h>

#include "compat/util/error.h"
#include "compat/util/text.h"
#include "symbolize/go/binary.h"
#include "symbolize/go/variables.h"

#define MAX_GOROUTINES (1 << 22)
/* Every field that is read lies in so many bytes at the start of a g. */
#define G_BYTES 256
/* Before this release, a wait's reason is a string and not a number. */
#define NUMBERED_REASONS_SINCE 11

struct goroutines {
    struct process *process;
    struct module module;
    const struct go_layout *layout;
    uint64_t reasons; /* runtime.waitReasonStrings */
};

static uint64_t word_at(const uint8_t g[G_BYTES], size_t offset)
{
    uint64_t word;

    memcpy(&word, g + offset, sizeof(word));
    return word;
}

static const char *wait_reason(const struct goroutines *go, const uint8_t g[G_BYTES])
{
    struct elf_file *file = go->module.file;
    size_t at = go->layout->g_waitreason;

    if (go->layout->since < NUMBERED_REASONS_SINCE)
        return go_string_at(file, word_at(g, at) - go->module.bias, word_at(g, at + 8));
    return go->reasons ? go_string_in_array(file, go->reasons, g[at]) : NULL;
}

/* In the words of the runtime's own dump. NULL for a goroutine that has ended. */
static const char *state_of(const struct goroutines *go, const uint8_t g[G_BYTES], uint32_t status)
{
    switch (status) {
    case GOROUTINE_RUNNABLE:
    case GOROUTINE_PREEMPTED:
        return "runnable";
    case GOROUTINE_RUNNING:
    case GOROUTINE_COPYING_STACK:
        return "running";
    case GOROUTINE_IN_SYSCALL:
        return "syscall";
    case GOROUTINE_WAITING:
    case GOROUTINE_LEAKED:
        return wait_reason(go, g) ?: "waiting";
    default:
        return NULL;
    }
}

/* Both g.sched and g.syscallsp hold a stack pointer, and then a program counter. */
static struct registers saved_registers(const struct goroutines *go, const uint8_t g[G_BYTES],
                                        size_t offset)
{
    uint64_t ip = word_at(g, offset + 8), address = ip - go->module.bias;
    const struct symbol *function = go_binary_function_at(go_binary_of(go->module.file), address);
    /* Unless the goroutine has yet to start, this is a return address, and the call is before it.
     */
    bool at_entry = !ip || (function && function->address == address);

    return (struct registers){.value = {[CPU_SP] = word_at(g, offset), [CPU_IP] = ip - !at_entry}};
}

static int visit_goroutine(const struct goroutines *go, uint64_t address, coroutine_fn visit,
                           void *context)
{
    const struct go_layout *layout = go->layout;
    uint8_t g[G_BYTES];

    if (process_read(go->process, address, g, sizeof(g)))
        return 0;

    uint32_t status = (uint32_t)word_at(g, layout->g_status) & ~GOROUTINE_SCAN;
    const char *state = state_of(go, g, status);
    if (!state)
        return 0;

    struct coroutine goroutine = {"goroutine", word_at(g, layout->g_goid), text_format("%s", state),
                                  .inner_tid = 0};
    if (status == GOROUTINE_RUNNING || status == GOROUTINE_COPYING_STACK)
        process_read(go->process, word_at(g, GO_G_M) + layout->m_procid, &goroutine.inner_tid,
                     sizeof(goroutine.inner_tid));
    else
        goroutine.registers = saved_registers(
            go, g, status == GOROUTINE_IN_SYSCALL ? layout->g_syscallsp : layout->g_sched);
    return visit(context, &goroutine);
}

static int list_goroutines(void *state, coroutine_fn visit, void *context)
{
    struct goroutines *go = state;
    struct elf_file *file = go->module.file;
    const struct go_binary *binary = go_binary_of(file);
    struct {
        uint64_t items, count;
    } all = {0};

    go->layout = binary ? go_binary_layout(binary) : NULL;
    uint64_t allgs = go->layout ? go_find_goroutines(file) : 0;
    if (!allgs) {
        log_warning(
            "the goroutines of %s are not shown: oldtrace can find them in Go 1.%d to 1.%d, "
            "in builds that are not obfuscated",
            go->module.path, GO_OLDEST_KNOWN, GO_NEWEST_KNOWN);
        return 0;
    }
    if (!go->process || process_read(go->process, go->module.bias + allgs, &all, sizeof(all)))
        return 0;
    if (all.count > MAX_GOROUTINES)
        return error_set(E2BIG, "process %d has more than %d goroutines, or its memory is damaged",
                         process_pid(go->process), MAX_GOROUTINES);

    /* The runtime replaces the array as it grows, so it is read in one go. */
    uint64_t *addresses = calloc(all.count + 1, sizeof(*addresses));
    if (!addresses)
        return error_no_memory();
    go->reasons = go_find_strings(file, "GC assist marking", "IO wait");

    int err = 0;
    if (!process_read(go->process, all.items, addresses, all.count * sizeof(*addresses))) {
        for (size_t i = 0; !err && i < all.count; i++)
            err = visit_goroutine(go, addresses[i], visit, context);
    }
    free(addresses);
    return err;
}

static bool detect(const struct module *module)
{
    return go_binary_suspected(module->file);
}

static void *open_goroutines(struct process *process, const struct module *module)
{
    struct goroutines *go = malloc(sizeof(*go));

    if (go)
        *go = (struct goroutines){.process = process, .module = *module};
    return go;
}

const struct unwinder go_unwinder = {
    .detect = detect, .open = open_goroutines, .close = free, .list_coroutines = list_goroutines};
