/*
 * Looks for the places to probe in Debian's Python, Ruby and PHP. The input chooses one, and lists
 * changes to its file near those places. Whatever they are, each probe lands on an instruction that
 * the kernel can run.
 */
#include <fcntl.h>
#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/file.h"
#include "probes/runtime/runtimes.h"
#include "symbolize/x86/decode.h"

#define MAX_PLACES 256

static struct interpreter {
    const char *path;
    char *image;
    size_t size, place_count;
    uint64_t places[MAX_PLACES]; /* offsets in the file */
} interpreters[] = {{.path = "/usr/bin/python3.11"},
                    {.path = "/usr/lib/x86_64-linux-gnu/libruby-3.1.so.3.1"},
                    {.path = "/usr/bin/php8.2"}};

struct change {
    uint8_t place;
    int8_t distance;
    uint8_t value;
};

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void examine(struct interpreter *interpreter, const struct change *changes, size_t count)
{
    struct tracee tracee = {.module.path = interpreter->path};
    uint8_t *image = malloc(interpreter->size);
    struct plan plan = {0};

    require(image);
    memcpy(image, interpreter->image, interpreter->size);
    for (size_t i = 0; i < count; i++)
        image[interpreter->places[changes[i].place % interpreter->place_count] +
              changes[i].distance] = changes[i].value;
    require(
        !elf_file_open_memory(image, interpreter->size, interpreter->path, &tracee.module.file));

    const struct runtime *runtime = runtime_in_module(&tracee.module);
    int failures =
        (runtime->plan_calls(&tracee, true, &plan) != 0) + (runtime->plan_gc(&tracee, &plan) != 0);
    require(count || !failures);
    for (size_t i = 0; i < plan.count; i++) {
        uint64_t address = plan.sites[i].at.address;
        struct x86_instruction instruction;
        size_t size;
        const uint8_t *code = elf_file_bytes(tracee.module.file, address, &size);

        /* A USDT probe's place comes from its note, and is checked when it is attached. */
        require(code &&
                (plan.sites[i].at.semaphore || (x86_decode(code, size, address, &instruction) &&
                                                instruction.probing != X86_UNPROBEABLE)));
        if (!changes && interpreter->place_count < MAX_PLACES)
            require(!elf_file_offset(tracee.module.file, address,
                                     &interpreter->places[interpreter->place_count++]));
    }
    plan_clear(&plan);
    elf_file_close(tracee.module.file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct interpreter *interpreter = &interpreters[size ? data[0] % ARRAY_SIZE(interpreters) : 0];

    if (!interpreter->image) {
        require(!file_read(AT_FDCWD, interpreter->path, &interpreter->image, &interpreter->size));
        examine(interpreter, NULL, 0);
    }
    if (size > sizeof(struct change))
        examine(interpreter, (const struct change *)(data + 1), (size - 1) / sizeof(struct change));
    return 0;
}
