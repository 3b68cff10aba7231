/* Java frames and names, read from a running HotSpot through its exported VMStructs tables. */
#pragma once

#include "symbolize/unwind/unwinder.h"

struct hotspot;

/* Its state is a struct hotspot. */
extern const struct unwinder hotspot_unwinder;

/* Reads no memory yet, so it works before the JVM has started. */
int hotspot_open(struct process *process, const struct module *libjvm, struct hotspot **jvm);
void hotspot_close(struct hotspot *jvm);

/*
 * True for an address in the code cache: interpreter, stubs and compiled methods. Always false,
 * with one warning, in a JVM whose frames cannot be read.
 */
bool hotspot_contains(struct hotspot *jvm, uint64_t address);

/*
 * frame holds the registers of a frame in the code cache. Pushes the names of that frame and of its
 * Java callers. Returns 1 with frame set to the native caller, 0 at the end of the stack, and a
 * negative errno if the stack is cut short. interrupted is as for struct unwinder.
 */
int hotspot_unwind(struct hotspot *jvm, const struct stack_copy *copy, bool interrupted,
                   struct registers *frame, struct stack *stack);

/* True once the JVM has parsed its options and made its code cache. */
bool hotspot_started(struct hotspot *jvm);
/* False before it has started, and, with one warning, if its layout is unknown. */
bool hotspot_frames_readable(struct hotspot *jvm);
/* The value of a -XX flag of this size. False if there is none, or the JVM has not started. */
bool hotspot_flag(struct hotspot *jvm, const char *name, size_t size, uint64_t *value);
/* The interned names of the memory pools, in the JVM's own order. Returns 0 if they are unknown. */
size_t hotspot_pool_names(struct hotspot *jvm, const char **names, size_t capacity);

/*
 * Names are read when they are first needed, which fails once the JVM has exited. This reads those
 * of the loaded classes and their methods ahead, for a moment, the program's own first. It does so
 * only at the first call, which comes before tracing begins.
 */
void hotspot_preload_names(struct hotspot *jvm);

/* Interned, as the JVM spells it: "java/lang/String", "[B". NULL if it cannot be read. */
const char *hotspot_class_name(struct hotspot *jvm, uint64_t klass);
/* The same for an interned name that a probe has read: a hidden class loses its address. */
const char *hotspot_plain_name(const char *class_name);

struct hotspot_object {
    const char *class_name;
    uint64_t size; /* 0 if the class does not determine it */
};

/* The first words of an object, which hold its class and its length. */
#define HOTSPOT_HEADER_WORDS 3

bool hotspot_object_of(struct hotspot *jvm, const uint64_t words[HOTSPOT_HEADER_WORDS],
                       struct hotspot_object *object);

static inline bool hotspot_objects_alike(const struct hotspot_object *a,
                                         const struct hotspot_object *b)
{
    return a->class_name == b->class_name && a->size == b->size;
}

/* Returns false to end the walk. */
typedef bool (*hotspot_object_fn)(void *context, const struct hotspot_object *object,
                                  uint64_t offset);

/* Visits the objects in size bytes, up to the first that makes no sense. Returns how far it got. */
uint64_t hotspot_walk_objects(struct hotspot *jvm, uint64_t start, uint64_t size,
                              hotspot_object_fn visit, void *context);

/* Neighbours in the heap that have one class and size. */
struct hotspot_run {
    struct hotspot_object object;
    uint64_t count;
};

/* The same as runs, of which it returns the number. It stops after a megabyte. */
size_t hotspot_read_objects(struct hotspot *jvm, uint64_t start, uint64_t size,
                            struct hotspot_run *runs, size_t capacity);

/* Visits the address of each JavaThread. */
void hotspot_list_threads(struct hotspot *jvm, void (*visit)(void *context, uint64_t thread),
                          void *context);

/* The offset of a field that VMStructs lists, or -1. It also works before the JVM has started. */
int32_t hotspot_field_offset(struct hotspot *jvm, const char *type, const char *field);

/* The link-time value of a pointer in a library's data, or 0. It needs no process. */
uint64_t hotspot_image_pointer(struct elf_file *file, uint64_t address);
