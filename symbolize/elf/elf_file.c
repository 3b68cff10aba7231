/* Opening and sharing ELF files; their segments and sections. */
#include <fcntl.h>
#include <libelf.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/elf/elf_internal.h"
#include "symbolize/elf/mapped_file.h"

enum {
    MAX_SEGMENTS = 256, /* each address is sought among them */
    MAX_SECTION_NAMES_SIZE = 4 << 20,
    MAX_SECTION_NAME = 255,
};

struct file_identity {
    uint64_t device, inode, size, seconds, nanoseconds;
};

static struct table open_files;

int open_regular_file(const char *path)
{
    struct stat status;

    if (stat(path, &status))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -EINVAL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? -errno : fd;
}

bool elf_peek(const struct elf_file *file, uint64_t offset, void *buffer, size_t size)
{
    if (!file->bytes || offset > file->size || size > file->size - offset)
        return false;
    if (file->fd >= 0)
        return pread(file->fd, buffer, size, (off_t)offset) == (ssize_t)size;
    memcpy(buffer, file->bytes + offset, size);
    return true;
}

static int error_damaged(const struct elf_file *file)
{
    return error_set(ENOEXEC, "%s is a damaged ELF file; install it again", file->path);
}

static int check_header(const struct elf_file *file)
{
    Elf64_Ehdr header;

    if (!elf_peek(file, 0, &header, sizeof(header)) || memcmp(header.e_ident, ELFMAG, SELFMAG))
        return error_set(ENOEXEC, "%s is not an ELF file; name a program or a shared library",
                         file->path);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
        header.e_machine != EM_X86_64)
        return error_set(ENOEXEC, "%s is not x86-64 code; only 64-bit programs can be traced",
                         file->path);
    /* Only object files and cores count beyond 16 bits, and libelf allocates for the count. */
    if (header.e_phnum > MAX_SEGMENTS || (header.e_shoff && !header.e_shnum))
        return error_damaged(file);
    return 0;
}

static int copy_segments(struct elf_file *file, Elf *elf)
{
    size_t count;
    const Elf64_Phdr *headers = elf_getphdrnum(elf, &count) ? NULL : elf64_getphdr(elf);

    for (size_t i = 0; headers && i < count; i++) {
        Elf64_Phdr *segment = array_push(file->segments, file->segment_count);

        if (!segment)
            return error_no_memory();
        memcpy(segment, (const char *)headers + i * sizeof(*segment), sizeof(*segment));
        if (segment->p_offset > file->size)
            segment->p_offset = file->size;
        if (segment->p_filesz > file->size - segment->p_offset)
            segment->p_filesz = file->size - segment->p_offset;
    }
    return 0;
}

static int copy_section_headers(struct elf_file *file, Elf *elf)
{
    size_t count = 0;

    elf_getshdrnum(elf, &count);
    for (size_t i = 0; i < count; i++) {
        const void *source = elf64_getshdr(elf_getscn(elf, i));

        if (!source)
            break;
        struct section *section = array_push(file->sections, file->section_count);
        if (!section)
            return error_no_memory();
        Elf64_Shdr *header = memcpy(&section->header, source, sizeof(*header));
        if (header->sh_type == SHT_NOBITS || header->sh_offset > file->size ||
            header->sh_size > file->size - header->sh_offset)
            header->sh_offset = header->sh_size = 0;
    }
    return 0;
}

static int name_sections(struct elf_file *file, Elf *elf)
{
    size_t index;

    if (elf_getshdrstrndx(elf, &index) || index >= file->section_count)
        return 0;
    const Elf64_Shdr *table = &file->sections[index].header;
    if (table->sh_size > MAX_SECTION_NAMES_SIZE)
        return 0;
    char *names = calloc(table->sh_size + 1, 1);
    if (!names)
        return error_no_memory();

    bool readable = elf_peek(file, table->sh_offset, names, table->sh_size);
    for (size_t i = 0; readable && i < file->section_count; i++) {
        struct section *section = &file->sections[i];

        if (section->header.sh_name < table->sh_size)
            section->name = strndup(names + section->header.sh_name, MAX_SECTION_NAME);
    }
    free(names);
    return 0;
}

static int read_headers(struct elf_file *file)
{
    int err = check_header(file);

    if (err)
        return err;
    elf_version(EV_CURRENT);
    Elf *elf = file->fd >= 0 ? elf_begin(file->fd, ELF_C_READ, NULL)
                             : elf_memory((char *)file->bytes, file->size);
    if (!elf)
        return error_damaged(file);
    err = copy_segments(file, elf);
    if (!err)
        err = copy_section_headers(file, elf);
    if (!err)
        err = name_sections(file, elf);
    elf_end(elf);
    return err || file->section_count ? err : elf_sections_from_dynamic(file);
}

/* Takes over fd or image, whichever is given. */
static int create(int fd, void *image, size_t size, const char *path, struct elf_file **result)
{
    struct elf_file *file = malloc(sizeof(*file));
    int err = 0;

    if (!file) {
        free(image);
        if (fd >= 0)
            close(fd);
        return error_no_memory();
    }
    *file = (struct elf_file){.holders = 1, .fd = fd, .bytes = image, .size = size};
    file->path = strdup(path);
    if (!file->path)
        err = error_no_memory();
    if (!err && fd >= 0 && size) {
        file->bytes = mapped_file_open(fd, size);
        if (!file->bytes)
            err = error_set(errno, "cannot map %s: %s", path, strerror(errno));
    }
    if (!err)
        err = read_headers(file);
    if (err)
        elf_file_close(file);
    else
        *result = file;
    return err;
}

int elf_file_open(int fd, const char *path, struct elf_file **file)
{
    struct stat status;

    if (fstat(fd, &status) || !S_ISREG(status.st_mode)) {
        close(fd);
        return error_set(EINVAL, "%s is not a regular file; name a program or a shared library",
                         path);
    }
    struct file_identity identity = {status.st_dev, status.st_ino, status.st_size,
                                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    struct elf_file **shared = table_get(&open_files, &identity, sizeof(identity));
    if (shared) {
        close(fd);
        *file = elf_file_hold(*shared);
        return 0;
    }

    int err = create(fd, NULL, status.st_size, path, file);
    if (err)
        return err;
    shared = table_put(&open_files, &identity, sizeof(identity), sizeof(struct elf_file *));
    if (shared)
        *shared = *file;
    (*file)->shared_entry = shared;
    return 0;
}

int elf_file_open_memory(void *image, size_t size, const char *path, struct elf_file **file)
{
    /* As in a mapped file, a zero after the end stops every string. */
    char *ended = realloc(image, size + 1);

    if (!ended) {
        free(image);
        return error_no_memory();
    }
    ended[size] = '\0';
    return create(-1, ended, size, path, file);
}

struct elf_file *elf_file_hold(struct elf_file *file)
{
    file->holders++;
    return file;
}

struct elf_data {
    const struct elf_data_type *type;
    void *value;
};

void elf_file_close(struct elf_file *file)
{
    if (!file || --file->holders)
        return;
    if (file->shared_entry)
        table_remove(&open_files, file->shared_entry);
    for (struct elf_data *data = table_first(&file->data); data; data = table_next(data)) {
        if (data->value)
            data->type->close(data->value);
    }
    table_clear(&file->data);
    elf_file_close(file->debug);
    elf_file_close(file->mini_debug);
    elf_file_close(file->debug_in_root);
    table_clear(&file->unversioned_names);
    table_clear(&file->symbols_by_name);
    table_clear(&file->exports_by_name);
    table_clear(&file->frames);
    free(file->functions);
    free(file->relocations);
    free(file->notes);
    free(file->own_frame_rows);
    for (size_t i = 0; i < file->section_count; i++)
        free(file->sections[i].name);
    free(file->sections);
    free(file->segments);
    if (file->fd >= 0) {
        mapped_file_close(file->bytes);
        close(file->fd);
    } else {
        free((void *)file->bytes);
    }
    free(file->path);
    free(file);
}

int elf_file_fd(const struct elf_file *file)
{
    return file->fd;
}

const char *elf_file_path(const struct elf_file *file)
{
    return file->path;
}

const Elf64_Phdr *elf_segment_of_type(const struct elf_file *file, uint32_t type)
{
    for (size_t i = 0; i < file->segment_count; i++)
        if (file->segments[i].p_type == type)
            return &file->segments[i];
    return NULL;
}

const Elf64_Phdr *elf_segment_at(const struct elf_file *file, uint64_t address)
{
    /* Where segments overlap, the loader's later mapping replaces the earlier one. */
    for (size_t i = file->segment_count; i--;) {
        const Elf64_Phdr *segment = &file->segments[i];

        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

bool elf_file_is_code(const struct elf_file *file, uint64_t address)
{
    const Elf64_Phdr *segment = elf_segment_at(file, address);

    return segment && (segment->p_flags & PF_X);
}

int elf_file_offset(const struct elf_file *file, uint64_t address, uint64_t *offset)
{
    const Elf64_Phdr *segment = elf_segment_at(file, address);

    if (!segment || address - segment->p_vaddr >= segment->p_filesz)
        return error_set(ERANGE, "%s holds nothing at address %#llx; the file may be damaged",
                         file->path, (unsigned long long)address);
    *offset = segment->p_offset + (address - segment->p_vaddr);
    return 0;
}

bool elf_file_is_program(struct elf_file *file)
{
    return elf_segment_of_type(file, PT_INTERP) && !elf_dynamic_string(file, DT_SONAME);
}

uint64_t elf_file_variable_offset(const struct elf_file *file, uint64_t address)
{
    const Elf64_Phdr *own = elf_segment_at(file, address);
    uint64_t page_size = getpagesize();

    if (!own || address - own->p_vaddr >= own->p_filesz)
        return 0;
    uint64_t offset = own->p_offset + (address - own->p_vaddr), page = offset / page_size;
    for (const Elf64_Phdr *other = file->segments;
         other < array_end(file->segments, file->segment_count); other++) {
        if (other != own && other->p_type == PT_LOAD && other->p_flags & PF_W && other->p_filesz &&
            other->p_offset / page_size <= page &&
            page <= (other->p_offset + other->p_filesz - 1) / page_size)
            return 0;
    }
    return offset;
}

const uint8_t *elf_file_bytes(struct elf_file *file, uint64_t address, size_t *available)
{
    const Elf64_Phdr *segment = elf_segment_at(file, address);

    *available = 0;
    if (!segment || address - segment->p_vaddr >= segment->p_filesz)
        return NULL;
    *available = segment->p_filesz - (address - segment->p_vaddr);
    return file->bytes + segment->p_offset + (address - segment->p_vaddr);
}

bool elf_read(struct elf_file *file, uint64_t address, void *buffer, size_t size)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);

    if (!bytes || available < size)
        return false;
    memcpy(buffer, bytes, size);
    return true;
}

const struct section *elf_section_named(const struct elf_file *file, const char *name)
{
    for (size_t i = 0; i < file->section_count; i++)
        if (file->sections[i].name && !strcmp(file->sections[i].name, name))
            return &file->sections[i];
    return NULL;
}

const struct section *elf_section_of_type(const struct elf_file *file, uint32_t type)
{
    for (size_t i = 0; i < file->section_count; i++)
        if (file->sections[i].header.sh_type == type)
            return &file->sections[i];
    return NULL;
}

const uint8_t *elf_file_section(struct elf_file *file, const char *name, uint64_t *address,
                                size_t *size)
{
    const struct section *section = elf_section_named(file, name);

    if (!section || !section->header.sh_size)
        return NULL;
    if (address)
        *address = section->header.sh_addr;
    if (size)
        *size = section->header.sh_size;
    return file->bytes + section->header.sh_offset;
}

void *elf_file_data(struct elf_file *file, const struct elf_data_type *type)
{
    uintptr_t key = (uintptr_t)type;
    struct elf_data *data = table_put(&file->data, &key, sizeof(key), sizeof(*data));

    /* The type is set first, because open() may look up symbols, which asks for the data again. */
    if (data && !data->type) {
        data->type = type;
        data->value = type->open(file);
    }
    return data ? data->value : NULL;
}

void elf_file_use_code_tables(struct elf_file *file, const struct code_tables *tables)
{
    file->code_tables = tables;
}
