/* Which code is mapped where. Files are opened at once, since the process may not last. */
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/user.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/file.h"
#include "compat/util/text.h"
#include "symbolize/elf/elf_internal.h"
#include "symbolize/space/languages.h"
#include "symbolize/space/space_internal.h"

enum {
    /* Garbage on a stack must not have the mappings read over and over. */
    SEARCH_PAUSE_MS = 20,
    SEARCH_PAUSE_FACTOR = 20,
};

/* The first region that ends after address. */
static size_t region_index(const struct space *space, uint64_t address)
{
    size_t low = 0, high = space->region_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (space->regions[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct region *region_overlapping(const struct space *space, uint64_t start,
                                               uint64_t end)
{
    size_t index = region_index(space, start);

    return index < space->region_count && space->regions[index].start < end ? &space->regions[index]
                                                                            : NULL;
}

/* As mmap does, it replaces whatever it overlaps. */
static int insert_region(struct space *space, const struct region *region)
{
    size_t count = space->region_count, first = region_index(space, region->start), last = first;
    struct region pieces[3];
    size_t piece_count = 0;

    while (last < count && space->regions[last].start < region->end)
        last++;
    if (first < last && space->regions[first].start < region->start) {
        pieces[piece_count] = space->regions[first];
        pieces[piece_count++].end = region->start;
    }
    pieces[piece_count++] = *region;
    if (first < last && space->regions[last - 1].end > region->end) {
        pieces[piece_count] = space->regions[last - 1];
        pieces[piece_count++].start = region->end;
    }

    size_t new_count = count - (last - first) + piece_count;
    while (space->region_count < new_count) {
        if (!array_push(space->regions, space->region_count)) {
            space->region_count = count;
            return error_no_memory();
        }
    }
    memmove(space->regions + first + piece_count, space->regions + last,
            (count - last) * sizeof(*region));
    memcpy(space->regions + first, pieces, piece_count * sizeof(*region));
    space->region_count = new_count;
    return 0;
}

/* Takes over the hold on file. */
static const struct module *keep_module(struct space *space, struct elf_file *file, uint64_t bias,
                                        const char *path)
{
    for (size_t i = 0; i < space->module_count; i++) {
        if (space->modules[i]->file == file && space->modules[i]->bias == bias) {
            elf_file_close(file);
            return space->modules[i];
        }
    }
    struct module *module = malloc(sizeof(*module));
    struct module **kept = module ? array_push(space->modules, space->module_count) : NULL;
    if (!kept) {
        elf_file_close(file);
        free(module);
        return NULL;
    }
    *module = (struct module){file, bias, path};
    return *kept = module;
}

/* A file that is loaded anew takes its old place, but not a part that V8 maps a second time. */
static int list_module(struct space *space, const struct module *module, bool whole)
{
    for (size_t i = 0; i < space->listed_count; i++) {
        if (space->listed[i]->file == module->file) {
            if (whole)
                space->listed[i] = module;
            return 0;
        }
    }
    const struct module **listed = array_push(space->listed, space->listed_count);
    if (!listed)
        return error_no_memory();
    *listed = module;
    return 0;
}

/* Segments can share a page of the file, so the executable one has the first claim. */
static const Elf64_Phdr *segment_mapped(const struct elf_file *file, uint64_t offset)
{
    const Elf64_Phdr *found = NULL;

    for (size_t i = 0; i < file->segment_count; i++) {
        const Elf64_Phdr *segment = &file->segments[i];

        if (segment->p_type == PT_LOAD && offset >= (segment->p_offset & PAGE_MASK) &&
            offset < segment->p_offset + segment->p_filesz && (!found || segment->p_flags & PF_X))
            found = segment;
    }
    return found;
}

/* All 64-bit processes get the same image, so ours stands for theirs. */
static struct elf_file *open_vdso(void)
{
    static struct elf_file *vdso;
    const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR);

    if (!vdso && header) {
        size_t size = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
        void *image = malloc(size);

        if (image)
            elf_file_open_memory(memcpy(image, header, size), size, "[vdso]", &vdso);
    }
    return vdso ? elf_file_hold(vdso) : NULL;
}

/* For a process that was gone before we heard of it. */
static int open_on_host(const struct mapping *mapping)
{
    int fd = open_regular_file(mapping->path);
    struct stat status;

    if (fd >= 0 && !fstat(fd, &status) && status.st_ino == mapping->inode &&
        status.st_dev == mapping->device)
        return fd;
    file_close(&fd);
    return error_set(ESRCH, "%s is out of reach, as its process has exited", mapping->path);
}

static void report_unreadable(const struct space *space, const struct mapping *mapping, int err)
{
    static struct table reported;
    size_t size = strlen(mapping->path) + 1;
    /* JIT compilers map their code from files that are no ELF. */
    bool expected = err == -ENOEXEC && (space->listed_count || mapping->deleted);

    if (table_get(&reported, mapping->path, size))
        return;
    table_put(&reported, mapping->path, size, 0);
    if (expected || !space->process || !process_alive(space->process))
        log_verbose("%s", error_text());
    else
        log_warning("%s", error_text());
}

static struct elf_file *open_file(struct space *space, const struct mapping *mapping)
{
    struct elf_file *file;
    int fd = space->process ? process_open_mapping(space->process, mapping) : open_on_host(mapping);
    int err = fd < 0 ? fd : language_open_file(fd, mapping->path, &file);

    if (err) {
        report_unreadable(space, mapping, err);
        return NULL;
    }
    if (space->own_root)
        elf_debug_seek_in_root(file, space->process, mapping->path);
    return file;
}

static int load_module(struct space *space, const struct mapping *mapping, struct region *region)
{
    bool is_vdso = !strcmp(mapping->path, "[vdso]") && mapping->start > UINT32_MAX;
    struct elf_file *file = is_vdso          ? open_vdso()
                            : mapping->inode ? open_file(space, mapping)
                                             : NULL;
    const Elf64_Phdr *segment = file ? segment_mapped(file, mapping->offset) : NULL;

    if (!segment) {
        elf_file_close(file);
        return 0;
    }
    uint64_t bias = mapping->start - mapping->offset + segment->p_offset - segment->p_vaddr;
    region->module = keep_module(space, file, bias, region->path);
    region->kind = is_vdso ? REGION_VDSO : REGION_FILE;
    if (!region->module)
        return error_no_memory();
    return is_vdso ? 0 : list_module(space, region->module, mapping->offset <= segment->p_offset);
}

/*
 * True for anonymous memory where the previous mapping's file has its code, as after a move to huge
 * pages. The region is then that file's.
 */
static bool is_moved_code(struct space *space, const struct mapping *mapping,
                          const struct mapping *previous, struct region *region)
{
    struct elf_file *file = NULL;
    int fd = previous->inode && previous->end == mapping->start &&
                     (!mapping->inode || mapping->deleted) && previous->inode != mapping->inode
                 ? process_open_mapping(space->process, previous)
                 : -1;
    const Elf64_Phdr *segment = fd < 0 || language_open_file(fd, previous->path, &file)
                                    ? NULL
                                    : segment_mapped(file, previous->offset);
    uint64_t bias =
        segment ? previous->start - previous->offset + segment->p_offset - segment->p_vaddr : 0;

    if (!segment || !elf_file_is_code(file, mapping->start - bias)) {
        elf_file_close(file);
        return false;
    }
    *region = (struct region){mapping->start,
                              mapping->end,
                              REGION_FILE,
                              .path = text_intern(previous->path, strlen(previous->path)),
                              .origin = previous->start - previous->offset,
                              .inode = previous->inode};
    return (region->module = keep_module(space, file, bias, region->path));
}

static int add_mapping(struct space *space, const struct mapping *mapping)
{
    const struct region *known = region_overlapping(space, mapping->start, mapping->end);
    struct region region = {
        .start = mapping->start,
        .end = mapping->end,
        .kind = strcmp(mapping->path, "[uprobes]") ? REGION_GENERATED : REGION_UPROBES,
        .path = text_intern(mapping->path, strlen(mapping->path)),
        .origin = mapping->inode ? mapping->start - mapping->offset : 0,
        .inode = mapping->inode,
    };

    if (region.start >= region.end)
        return 0;
    if (known && known->start <= region.start && known->end >= region.end &&
        known->inode == region.inode && known->origin == region.origin &&
        known->path == region.path)
        return 0;
    int err = load_module(space, mapping, &region);
    if (err)
        return err;
    if (region.kind == REGION_GENERATED && region.path[0] != '[' && space->perf_map)
        perf_map_hold_file(space->perf_map);
    return insert_region(space, &region);
}

int space_add_mapping(struct space *space, const struct mapping *mapping)
{
    struct mapping plain = *mapping;

    /* perf has a name of its own for anonymous memory, and gives its address as the offset. */
    if (!strcmp(plain.path, "//anon"))
        plain.path = "";
    if (!plain.inode)
        plain.offset = 0;

    /* A program's own code is never unloaded, so what takes its place is a copy, as on huge pages.
     */
    const struct region *known = space_known_region(space, plain.start);
    if (!plain.inode && known && space->listed_count && known->module == space->listed[0])
        return 0;
    return add_mapping(space, &plain);
}

static bool is_same_file(int fd, const struct stat *other)
{
    struct stat status;

    return !fstat(fd, &status) && status.st_dev == other->st_dev && status.st_ino == other->st_ino;
}

static void list_program_first(struct space *space)
{
    int fd = process_open_entry(space->process, "exe", O_PATH);
    struct stat program;

    if (fd < 0)
        return;
    for (size_t i = 0; i < space->listed_count && !fstat(fd, &program); i++) {
        const struct module *module = space->listed[i];

        if (is_same_file(elf_file_fd(module->file), &program)) {
            memmove(space->listed + 1, space->listed, i * sizeof(const struct module *));
            space->listed[0] = module;
            break;
        }
    }
    close(fd);
}

static int read_mappings(struct space *space, bool only_gaps)
{
    struct mapping *mappings;
    size_t count;
    int err = process_mappings(space->process, &mappings, &count);

    if (err)
        return err == -ESRCH ? 0 : err;
    for (size_t i = 0; i < count && !err; i++) {
        const struct mapping *mapping = &mappings[i];
        struct region moved;

        if (!mapping->executable ||
            (only_gaps && region_overlapping(space, mapping->start, mapping->end)))
            continue;
        if (i && is_moved_code(space, mapping, mapping - 1, &moved))
            err = list_module(space, moved.module, false) ?: insert_region(space, &moved);
        else
            err = add_mapping(space, mapping);
    }
    free(mappings);
    return err;
}

int space_refresh(struct space *space)
{
    int err = space->process ? read_mappings(space, false) : 0;

    if (!err && space->process)
        list_program_first(space);
    return err;
}

static bool shares_entry(struct process *process, const char *name, const char *our_path)
{
    int fd = process_open_entry(process, name, O_PATH);
    struct stat ours;
    bool same = fd >= 0 && !stat(our_path, &ours) && is_same_file(fd, &ours);

    file_close(&fd);
    return same;
}

static struct space *create(struct process *process)
{
    struct space *space = calloc(1, sizeof(*space));

    if (!space || !process)
        return space;
    space->process = process;
    space->own_root = !shares_entry(process, "ns/mnt", "/proc/self/ns/mnt") ||
                      !shares_entry(process, "root", "/");
    space->perf_map = perf_map_new(process);
    if (space->perf_map)
        return space;
    free(space);
    return NULL;
}

static int finish(struct space *space, int err, struct space **result)
{
    if (err)
        space_close(space);
    else
        *result = space;
    return err;
}

int space_open(struct process *process, struct space **space)
{
    struct space *opened = create(process);

    return finish(opened, opened ? space_refresh(opened) : error_no_memory(), space);
}

static const struct module *inherit(struct space *child, const struct module *module)
{
    return keep_module(child, elf_file_hold(module->file), module->bias, module->path);
}

static int copy_space(const struct space *parent, struct space *child)
{
    int err = 0;

    for (size_t i = 0; i < parent->listed_count && !err; i++) {
        const struct module *module = inherit(child, parent->listed[i]);

        err = module ? list_module(child, module, true) : error_no_memory();
    }
    for (size_t i = 0; i < parent->region_count && !err; i++) {
        struct region region = parent->regions[i];

        if (region.module && !(region.module = inherit(child, region.module)))
            return error_no_memory();
        err = insert_region(child, &region);
    }
    return err;
}

int space_fork(const struct space *parent, struct process *child, struct space **space)
{
    struct space *forked = create(child);

    return finish(forked, forked ? copy_space(parent, forked) : error_no_memory(), space);
}

void space_close(struct space *space)
{
    if (!space)
        return;
    for (size_t i = 0; language_unwinders[i]; i++) {
        if (space->unwinder_states[i])
            language_unwinders[i]->close(space->unwinder_states[i]);
    }
    perf_map_free(space->perf_map);
    for (size_t i = 0; i < space->module_count; i++) {
        elf_file_close(space->modules[i]->file);
        free(space->modules[i]);
    }
    free(space->modules);
    free(space->listed);
    free(space->regions);
    free(space);
}

struct process *space_process(const struct space *space)
{
    return space->process;
}

const struct module *space_module(struct space *space, size_t index)
{
    return index < space->listed_count ? space->listed[index] : NULL;
}

const struct region *space_known_region(const struct space *space, uint64_t address)
{
    return region_overlapping(space, address, address + 1);
}

/* perf reports no mapping that mremap moved, and none while its ring is full. */
const struct region *space_region_at(struct space *space, uint64_t address)
{
    const struct region *region = space_known_region(space, address);

    if (region || !space->process || address < PAGE_SIZE)
        return region;
    uint64_t start_ns = clock_now_ns();
    if (start_ns < space->next_search_ns)
        return NULL;
    read_mappings(space, true);
    space->next_search_ns =
        start_ns + SEARCH_PAUSE_MS * NS_PER_MS + SEARCH_PAUSE_FACTOR * (clock_now_ns() - start_ns);
    return space_known_region(space, address);
}

const struct module *space_module_at(struct space *space, uint64_t address)
{
    const struct region *region = space_region_at(space, address);

    if (region)
        return region->kind == REGION_FILE ? region->module : NULL;
    /* Data has no region. */
    for (size_t i = 0; i < space->listed_count; i++)
        if (elf_segment_at(space->listed[i]->file, address - space->listed[i]->bias))
            return space->listed[i];
    return NULL;
}

void space_open_unwinders(struct space *space)
{
    for (; space->detected_count < space->listed_count; space->detected_count++) {
        const struct module *module = space->listed[space->detected_count];

        for (size_t i = 0; language_unwinders[i]; i++) {
            if (!space->unwinder_states[i] && language_unwinders[i]->detect(module))
                space->unwinder_states[i] = language_unwinders[i]->open(space->process, module);
        }
    }
}

void space_prepare(struct space *space)
{
    space_open_unwinders(space);
    for (size_t i = 0, count; i < space->listed_count; i++)
        elf_file_functions(space->listed[i]->file, &count);
}

const struct script_layout *space_script_layout(struct space *space)
{
    const struct script_layout *layout = NULL;

    space_open_unwinders(space);
    for (size_t i = 0; !layout && language_unwinders[i]; i++) {
        if (space->unwinder_states[i] && language_unwinders[i]->layout)
            layout = language_unwinders[i]->layout(space->unwinder_states[i]);
    }
    return layout;
}

void *space_unwinder_state(struct space *space, const struct unwinder *unwinder)
{
    space_open_unwinders(space);
    for (size_t i = 0; language_unwinders[i]; i++) {
        if (language_unwinders[i] == unwinder)
            return space->unwinder_states[i];
    }
    return NULL;
}

int space_list_coroutines(struct space *space, coroutine_fn visit, void *context)
{
    int err = 0;

    space_open_unwinders(space);
    for (size_t i = 0; !err && language_unwinders[i]; i++) {
        if (space->unwinder_states[i] && language_unwinders[i]->list_coroutines)
            err = language_unwinders[i]->list_coroutines(space->unwinder_states[i], visit, context);
    }
    return err;
}
