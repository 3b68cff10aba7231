/*
 * Does the work of `perf script -F ip,sym` with oldtrace's unwinder, to be timed beside it.
 *
 *     perf record --call-graph dwarf -e cpu-clock:u -o FILE PROGRAM
 *     unwind_samples FILE
 *
 * Prints each sample's frames and an empty line; on stderr, "N stacks, N frames, N cut".
 * The recording must be of one process that does not exec again.
 */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "compat/util/array.h"
#include "symbolize/elf/mapped_file.h"
#include "symbolize/space/space.h"

struct file_header {
    char magic[8];
    uint64_t size, attribute_size, attributes_offset, attributes_size, data_offset, data_size;
};

struct mapping_record {
    struct perf_event_header header;
    uint32_t pid, tid;
    uint64_t start, size, offset;
    uint32_t major, minor;
    uint64_t inode, generation;
    uint32_t protection, flags;
    char path[];
};

struct totals {
    size_t stacks, frames, truncated;
};

/* In perf's order. */
static const int perf_registers[] = {
    CPU_AX, CPU_BX,    CPU_CX,  CPU_DX,  CPU_SI,  CPU_DI,  CPU_BP,  CPU_SP,
    CPU_IP, CPU_FLAGS, CPU_CS,  CPU_SS,  -1,      -1,      -1,      -1,
    CPU_R8, CPU_R9,    CPU_R10, CPU_R11, CPU_R12, CPU_R13, CPU_R14, CPU_R15,
};

static void add_mapping(struct space *space, const struct perf_event_header *header)
{
    const struct mapping_record *record = (const void *)header;
    struct mapping mapping = {
        .start = record->start,
        .end = record->start + record->size,
        .offset = record->offset,
        .device = makedev(record->major, record->minor),
        .inode = record->inode,
        .executable = true,
        .path = record->path,
    };

    if (!(header->misc & PERF_RECORD_MISC_MMAP_DATA))
        space_add_mapping(space, &mapping);
}

static bool read_sample(const struct perf_event_attr *attribute, const uint64_t *word,
                        struct stack_copy *copy)
{
    const uint64_t one_word_each = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                                   PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
                                   PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD;

    word += __builtin_popcountll(attribute->sample_type & one_word_each);
    if (attribute->sample_type & PERF_SAMPLE_CALLCHAIN)
        word += 1 + *word;
    if (*word++ != PERF_SAMPLE_REGS_ABI_64)
        return false;
    for (size_t i = 0; i < 64; i++) {
        if (!(attribute->sample_regs_user >> i & 1))
            continue;
        if (i < ARRAY_SIZE(perf_registers) && perf_registers[i] >= 0)
            copy->registers.value[perf_registers[i]] = *word;
        word++;
    }
    copy->bytes = (const uint8_t *)(word + 1);
    copy->size = *word ? word[1 + *word / sizeof(*word)] : 0;
    return true;
}

static void print_sample(struct space *space, const struct perf_event_attr *attribute,
                         const struct perf_event_header *header, struct totals *totals)
{
    static struct stack stack;
    struct stack_copy copy = {0};

    if (!read_sample(attribute, (const uint64_t *)(header + 1), &copy))
        return;
    stack.depth = 0;
    stack.truncated = false;
    space_unwind(space, &copy, &stack);
    for (size_t i = 0; i < stack.depth; i++)
        puts(stack.frames[i].name);
    puts(stack.truncated ? "[cut]\n" : "");
    totals->stacks++;
    totals->frames += stack.depth;
    totals->truncated += stack.truncated;
}

int main(int argc, char **argv)
{
    int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;
    struct totals totals = {0};
    struct space *space;
    struct stat status;
    const uint8_t *bytes =
        fd < 0 || fstat(fd, &status) ? NULL : mapped_file_open(fd, status.st_size);

    if (!bytes || memcmp(bytes, "PERFILE2", 8) || space_open(NULL, &space)) {
        fputs("usage: unwind_samples FILE, as written by perf record --call-graph dwarf\n", stderr);
        return EXIT_FAILURE;
    }
    const struct file_header *file = (const void *)bytes;
    const struct perf_event_attr *attribute = (const void *)(bytes + file->attributes_offset);
    const uint8_t *first = bytes + file->data_offset, *end = first + file->data_size;
    const struct perf_event_header *header;

    /* Mappings go first, since records from different CPUs are not in order. */
    for (const uint8_t *at = first; at < end && (header = (const void *)at)->size;
         at += header->size)
        if (header->type == PERF_RECORD_MMAP2)
            add_mapping(space, header);
    for (const uint8_t *at = first; at < end && (header = (const void *)at)->size;
         at += header->size)
        if (header->type == PERF_RECORD_SAMPLE)
            print_sample(space, attribute, header, &totals);
    fprintf(stderr, "%zu stacks, %zu frames, %zu cut\n", totals.stacks, totals.frames,
            totals.truncated);
    space_close(space);
    return totals.stacks ? EXIT_SUCCESS : EXIT_FAILURE;
}
