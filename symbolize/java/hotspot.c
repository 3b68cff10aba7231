/* The handle on a JVM: whether it has started, and whether its layout is one that is known. */
#include <inttypes.h>
#include <stdlib.h>

#include "compat/util/error.h"
#include "symbolize/java/hotspot_vm.h"

#define JAVA_7_HOTSPOT 24
#define MAX_THREADS 65536
#define MAX_CACHE_ENTRIES 131072

int hotspot_open(struct process *process, const struct module *libjvm, struct hotspot **jvm)
{
    *jvm = calloc(1, sizeof(**jvm));
    if (!*jvm)
        return error_no_memory();
    (*jvm)->process = process;
    (*jvm)->libjvm = *libjvm;
    return 0;
}

void hotspot_close(struct hotspot *jvm)
{
    if (!jvm)
        return;
    if (jvm->unnamed)
        log_warning("%" PRIu64 " Java frames or classes have no name: the JVM had exited, or had "
                    "unloaded them, before they were first read",
                    jvm->unnamed);
    table_clear(&jvm->methods);
    table_clear(&jvm->classes);
    table_clear(&jvm->code);
    table_clear(&jvm->places);
    free(jvm);
}

uint64_t hotspot_read_static(struct hotspot *jvm, uint64_t address, size_t size)
{
    uint64_t value = 0;

    if (!jvm->process || address == HOTSPOT_MISSING ||
        process_read(jvm->process, address, &value, size))
        return 0;
    return value;
}

uint64_t hotspot_read(struct hotspot *jvm, uint64_t object, uint64_t offset, size_t size)
{
    if (!object || offset == HOTSPOT_MISSING)
        return 0;
    return hotspot_read_static(jvm, object + offset, size);
}

uint64_t hotspot_read_variable(struct hotspot *jvm, const char *symbol, size_t size)
{
    const struct symbol *variable =
        jvm->libjvm.file ? elf_file_symbol(jvm->libjvm.file, symbol) : NULL;

    return variable ? hotspot_read_static(jvm, jvm->libjvm.bias + variable->address, size) : 0;
}

void *hotspot_cache_put(struct table *cache, uint64_t address, size_t size)
{
    void *old = table_get(cache, &address, sizeof(address));

    if (old)
        table_remove(cache, old);
    if (table_count(cache) >= MAX_CACHE_ENTRIES)
        table_clear(cache);
    return table_put(cache, &address, sizeof(address), size);
}

static void read_code_bounds(struct hotspot *jvm)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t heap = hotspot_read_static(jvm, layout->only_heap, 8);

    if (layout->only_heap == HOTSPOT_MISSING) {
        jvm->code_low = hotspot_read_static(jvm, layout->code_low, 8);
        jvm->code_high = hotspot_read_static(jvm, layout->code_high, 8);
    } else if (heap) {
        jvm->code_low = hotspot_read(jvm, heap + layout->heap_memory, layout->space_bottom, 8);
        jvm->code_high = hotspot_read(jvm, heap + layout->heap_memory, layout->space_top, 8);
    }
}

bool hotspot_started(struct hotspot *jvm)
{
    if (!jvm->code_high && hotspot_load_layout(jvm)) {
        jvm->version = hotspot_read_static(jvm, jvm->layout.major_version, 4);
        /* Up to Java 8, HotSpot had numbers of its own. */
        if (jvm->layout.only_heap != HOTSPOT_MISSING && jvm->version >= JAVA_7_HOTSPOT)
            jvm->version -= JAVA_7_HOTSPOT - 7;
        read_code_bounds(jvm);
    }
    return jvm->code_high;
}

/* VMStructs describes fields, but not frames or encodings. */
static bool is_known_release(uint32_t version)
{
    return version == HOTSPOT_OLDEST_VERSION || (version >= 11 && version <= 21) ||
           version == HOTSPOT_SPLIT_VERSION;
}

static void warn_of_unknown_layout(struct hotspot *jvm)
{
    if (jvm->warned)
        return;
    jvm->warned = true;
    log_warning(
        "the frames of this JVM (Java %u%s%s) are not known, only those of OpenJDK 8, 11 to "
        "21 and 25; falling back on frame pointers and the perf map, without interpreted or "
        "inlined methods: start it with -XX:+PreserveFramePointer, and run "
        "`jcmd PID Compiler.perfmap`",
        jvm->version, jvm->missing ? ", with no " : "", jvm->missing ? jvm->missing : "");
}

bool hotspot_frames_readable(struct hotspot *jvm)
{
    bool started = hotspot_started(jvm);

    if (jvm->missing || (started && !is_known_release(jvm->version))) {
        warn_of_unknown_layout(jvm);
        return false;
    }
    return started;
}

/* The interpreter is generated after the code cache is made, and before any Java code runs. */
static bool find_interpreter(struct hotspot *jvm)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t queue = hotspot_read_static(jvm, layout->interpreter, 8);
    uint64_t low = hotspot_read(jvm, queue, layout->queue_buffer, 8);

    jvm->call_stub_return = hotspot_read_static(jvm, layout->call_stub_return, 8);
    if (!low || !jvm->call_stub_return)
        return false;
    /* They may have been read before, while the code heaps were still being added. */
    read_code_bounds(jvm);
    jvm->interpreter_low = low;
    jvm->interpreter_high = low + hotspot_read(jvm, queue, layout->queue_limit, 4);
    return true;
}

/*
 * The interpreter's room shrinks once it is whole, and the rest is given to other code. So it is
 * only looked for when an address from a stack shows that Java code has run.
 */
bool hotspot_contains(struct hotspot *jvm, uint64_t address)
{
    if (!jvm->interpreter_low && !(hotspot_frames_readable(jvm) && find_interpreter(jvm)))
        return false;
    return address >= jvm->code_low && address < jvm->code_high;
}

void hotspot_list_threads(struct hotspot *jvm, void (*visit)(void *context, uint64_t thread),
                          void *context)
{
    const struct hotspot_layout *layout = &jvm->layout;

    if (!hotspot_load_layout(jvm))
        return;

    /* Later releases have an array, and earlier ones a chain. */
    uint64_t list = hotspot_read_static(jvm, layout->thread_list, 8);
    uint64_t array = hotspot_read(jvm, list, layout->list_threads, 8);
    uint64_t count = array ? hotspot_read(jvm, list, layout->list_length, 4) : MAX_THREADS;
    uint64_t thread = 0;

    for (uint64_t i = 0; i < count && i < MAX_THREADS; i++) {
        thread = array ? hotspot_read(jvm, array, i * 8, 8)
                 : i   ? hotspot_read(jvm, thread, layout->thread_next, 8)
                       : hotspot_read_static(jvm, layout->first_thread, 8);
        if (!thread)
            break;
        visit(context, thread);
    }
}
