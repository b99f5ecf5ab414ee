#include "preload/launch/program_check.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The kernel has the same limits. */
#define HEAD_SIZE 256
#define SCRIPTS_MAX 5

#define DEFAULT_PATH "/bin:/usr/bin"

/* The loader of such a program prints an error for the library, or refuses to start. */
static const char other_machine[] = "is built for another kind of machine";
static const char other_libc[] = "is built for another C library";

static const char written_in_go[] = "is written in Go, which makes its own system calls";

typedef ElfW(Ehdr) elf_header;
typedef ElfW(Phdr) elf_segment;

/* The linker's name for the header of the file that this code is in. */
extern const elf_header __ehdr_start __attribute__((visibility("hidden")));

union head {
    char text[HEAD_SIZE + 1];
    elf_header elf;
};

bool program_is_executable(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

const char *program_find(const char *name, char room[PATH_MAX])
{
    if (strchr(name, '/'))
        return name;
    const char *folder = getenv("PATH");
    for (folder = folder ? folder : DEFAULT_PATH; folder;) {
        const int length = (int)strcspn(folder, ":");
        snprintf(room, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (program_is_executable(room))
            return room;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return NULL;
}

/* Each libc has its own loader, named ld-linux... or ld-musl... */
static bool is_foreign_loader(int fd, const elf_segment *segment)
{
    char name[HEAD_SIZE] = {0};
    if (pread(fd, name, sizeof name - 1, (off_t)segment->p_offset) <= 0)
        return false;
#ifdef __GLIBC__
    return strstr(name, "ld-musl") != NULL;
#else
    return strstr(name, "ld-musl") == NULL;
#endif
}

static bool has_go_note(int fd, const elf_segment *segment)
{
    struct {
        ElfW(Nhdr) header;
        char name[4];
    } note;
    for (size_t at = 0; at < segment->p_filesz && at < 4 * HEAD_SIZE;) {
        if (pread(fd, &note, sizeof note, (off_t)(segment->p_offset + at)) != sizeof note)
            break;
        if (memcmp(note.name, "Go\0", sizeof note.name) == 0)
            return true;
        at += sizeof note.header + (note.header.n_namesz + 3UL) / 4 * 4 +
              (note.header.n_descsz + 3UL) / 4 * 4;
    }
    return false;
}

/* The dynamic loader has no interpreter of its own, but is not static, and ldd runs it. */
static bool is_loader(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return strncmp(name, "ld", 2) == 0 && strstr(name, ".so");
}

static const char *check_elf(const char *path, int fd, const elf_header *header)
{
    if (header->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
        header->e_machine != __ehdr_start.e_machine)
        return other_machine;
    bool is_dynamic = is_loader(path);
    for (size_t i = 0; i < header->e_phnum; i++) {
        elf_segment segment;
        if (pread(fd, &segment, sizeof segment, (off_t)(header->e_phoff + i * sizeof segment)) !=
            sizeof segment)
            return NULL;
        is_dynamic |= segment.p_type == PT_INTERP;
        if (segment.p_type == PT_INTERP && is_foreign_loader(fd, &segment))
            return other_libc;
        if (segment.p_type == PT_NOTE && has_go_note(fd, &segment))
            return written_in_go;
    }
    return is_dynamic ? NULL : "is statically linked";
}

/* The loader ignores LD_PRELOAD for a program that gains privileges. */
static const char *check_privileges(const char *path)
{
    const mode_t set_group = S_ISGID | S_IXGRP;
    struct stat status;
    if (stat(path, &status) < 0)
        return NULL;
    if (((status.st_mode & S_ISUID) && status.st_uid != getuid()) ||
        ((status.st_mode & set_group) == set_group && status.st_gid != getgid()))
        return "is set-user-ID or set-group-ID";
    if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        return "has file capabilities";
    return NULL;
}

/* Returns why it would not load the library, or NULL. For a script it fills `interpreter`. */
static const char *check_file(const char *path, char interpreter[HEAD_SIZE])
{
    union head head = {0};
    const char *obstacle = NULL;
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const bool is_read = fd >= 0 && pread(fd, head.text, HEAD_SIZE, 0) > 0;
    if (is_read && memcmp(head.text, ELFMAG, SELFMAG) == 0)
        obstacle = check_elf(path, fd, &head.elf);
    if (fd >= 0)
        close(fd);
    if (!is_read || strncmp(head.text, "#!", 2) != 0)
        return obstacle ? obstacle : check_privileges(path);
    const char *name = head.text + 2 + strspn(head.text + 2, " \t");
    snprintf(interpreter, HEAD_SIZE, "%.*s", (int)strcspn(name, " \t\n"), name);
    return NULL;
}

/* Follows a script to its interpreter, whose path is then left in `interpreter`. */
static const char *find_obstacle(const char *path, char interpreter[HEAD_SIZE])
{
    interpreter[0] = '\0';
    for (size_t depth = 0; depth < SCRIPTS_MAX && program_is_executable(path); depth++) {
        char next[HEAD_SIZE] = "";
        const char *obstacle = check_file(path, next);
        if (obstacle)
            return obstacle;
        path = memcpy(interpreter, next, HEAD_SIZE);
    }
    return NULL;
}

int program_check(const char *path, struct sheaf_error *error)
{
    char interpreter[HEAD_SIZE];
    const char *obstacle = find_obstacle(path, interpreter);
    if (!obstacle)
        return 0;
    return error_set(error, -EPERM,
                     "%s%.200s %s, so LD_PRELOAD cannot put its sockets on Sheaf; "
                     "use another build, or 'sheaf run'",
                     *interpreter ? "the script's interpreter " : "",
                     *interpreter ? interpreter : path, obstacle);
}

const char *program_obstacle(const char *path)
{
    char interpreter[HEAD_SIZE];
    return find_obstacle(path, interpreter);
}

bool program_is_foreign(const char *path)
{
    const char *obstacle = program_obstacle(path);
    return obstacle == other_machine || obstacle == other_libc;
}

bool program_is_go(const char *path)
{
    return program_obstacle(path) == written_in_go;
}
