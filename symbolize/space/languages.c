#include "symbolize/space/languages.h"

#include "symbolize/go/code_tables.h"
#include "symbolize/go/goroutines.h"
#include "symbolize/go/x86_abi.h"
#include "symbolize/java/hotspot.h"
#include "symbolize/node/unwinder.h"
#include "symbolize/php/unwinder.h"
#include "symbolize/python/python.h"
#include "symbolize/ruby/unwinder.h"

const struct unwinder *const language_unwinders[MAX_UNWINDERS] = {
    &hotspot_unwinder, &python_unwinder, &php_unwinder,
    &ruby_unwinder,    &go_unwinder,     &node_unwinder};

const struct abi *const language_abi = &go_abi;

int language_open_file(int fd, const char *path, struct elf_file **file)
{
    int err = elf_file_open(fd, path, file);

    if (!err)
        elf_file_use_code_tables(*file, &go_code_tables);
    return err;
}
