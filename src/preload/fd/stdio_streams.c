#include "preload/fd/stdio_streams.h"

#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/memory/heap.h"
#include "preload/thread/entry.h"

/* The size of glibc's struct _IO_jump_t, which is part of its ABI. */
#define TABLE_SLOTS 21

/* These are the functions of that table that make the system calls. */
ssize_t _IO_file_read(FILE *stream, void *data, ssize_t size);
ssize_t _IO_file_write(FILE *stream, const void *data, ssize_t size);
int _IO_file_close(FILE *stream);

static size_t write_all(int fd, const char *data, size_t size)
{
    size_t done = 0;
    for (ssize_t count; done < size && (count = write(fd, data + done, size - done)) > 0;)
        done += (size_t)count;
    return done;
}

static ssize_t read_stream(FILE *stream, void *data, ssize_t size)
{
    return descriptor_concerns_us(stream->_fileno) ? read(stream->_fileno, data, (size_t)size)
                                                   : _IO_file_read(stream, data, size);
}

static ssize_t write_stream(FILE *stream, const void *data, ssize_t size)
{
    if (!descriptor_concerns_us(stream->_fileno))
        return _IO_file_write(stream, data, size);
    const ssize_t done = (ssize_t)write_all(stream->_fileno, data, (size_t)size);
    if (done < size)
        stream->_flags |= _IO_ERR_SEEN;
    return done;
}

static int close_stream(FILE *stream)
{
    return descriptor_concerns_us(stream->_fileno) ? close(stream->_fileno)
                                                   : _IO_file_close(stream);
}

/* Whether the dynamic loader has made this address read-only. */
static int is_in_relro(struct dl_phdr_info *object, size_t size, void *address)
{
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        if (header->p_type == PT_GNU_RELRO &&
            (uintptr_t)address - object->dlpi_addr - header->p_vaddr < header->p_memsz)
            return true;
    }
    return false;
}

static bool replace(real_function **table, real_function *libcs, real_function *ours)
{
    const size_t page_size = (size_t)getpagesize();
    for (real_function **slot = table; table && slot < table + TABLE_SLOTS; slot++) {
        if (*slot != libcs)
            continue;
        char *const page = (char *)slot - (uintptr_t)slot % page_size;
        if (REAL(mprotect)(page, page_size, PROT_READ | PROT_WRITE) < 0)
            return false;
        *slot = ours;
        if (dl_iterate_phdr(is_in_relro, page + page_size - 1))
            REAL(mprotect)(page, page_size, PROT_READ);
        return true;
    }
    return false;
}

static bool replace_in(const char *name)
{
    real_function **const table = dlsym(RTLD_NEXT, name);
    return replace(table, (real_function *)_IO_file_read, (real_function *)read_stream) &&
           replace(table, (real_function *)_IO_file_write, (real_function *)write_stream) &&
           replace(table, (real_function *)_IO_file_close, (real_function *)close_stream);
}

/* Wide streams have a table of their own. */
__attribute__((constructor(102))) static void replace_stream_functions(void)
{
    if (settings_get()->spec_count &&
        !(replace_in("_IO_file_jumps") && replace_in("_IO_wfile_jumps")))
        log_error(0, "stdio will not work on Sheaf's sockets, since libc's table of stream "
                     "functions cannot be changed; use read and write");
}

/* This is exit()'s own flush. fflush() would wait for any thread that is blocked in a read. */
void stdio_flush(void)
{
    if (descriptors_end())
        fcloseall();
}

/* libc replaces the stream's descriptor without closing it through the table. */
EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
    const int fd = stream->_fileno;
    if (descriptor_concerns_us(fd) && !preload_is_inside() && !thread_is_vfork_child()) {
        fflush(stream);
        preload_enter();
        file_release(descriptor_detach(fd));
        descriptor_set_movability(fd, IMMOVABLE);
        preload_leave();
    }
    return REAL(freopen)(path, mode, stream);
}

EXPORT_ALIAS(freopen64, freopen);

/* From glibc 2.37 on, dprintf() uses no stream. */
__attribute__((format(printf, 2, 0))) static int print_to(int fd, const char *format,
                                                          va_list arguments)
{
    char *text = NULL;
    const int length = vasprintf(&text, format, arguments);
    if (length < 0)
        return -1;
    const size_t written = write_all(fd, text, (size_t)length);
    __real_free(text);
    return written == (size_t)length ? length : -1;
}

int __vdprintf_chk(int fd, int level, const char *format, va_list arguments);
int __dprintf_chk(int fd, int level, const char *format, ...);

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
    return descriptor_is_socket(fd) ? print_to(fd, format, arguments)
                                    : REAL(vdprintf)(fd, format, arguments);
}

EXPORT int __vdprintf_chk(int fd, int level, const char *format, va_list arguments)
{
    return descriptor_is_socket(fd) ? print_to(fd, format, arguments)
                                    : REAL(__vdprintf_chk)(fd, level, format, arguments);
}

EXPORT int dprintf(int fd, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int result = vdprintf(fd, format, arguments);
    va_end(arguments);
    return result;
}

EXPORT int __dprintf_chk(int fd, int level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int result = __vdprintf_chk(fd, level, format, arguments);
    va_end(arguments);
    return result;
}
