#include "os/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "os/internal_fd.h"

static int map(int fd, size_t size, int protection, struct mapping *mapping)
{
    void *base = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        return -errno;
    *mapping = (struct mapping){base, size};
    return 0;
}

/* The write seal spares mappings that exist, so ours comes first. */
static int map_and_seal(int fd, size_t size, enum peer_access access, struct mapping *mapping)
{
    const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL |
                      (access == PEER_READS ? F_SEAL_FUTURE_WRITE : 0);
    if (ftruncate(fd, (off_t)size) < 0)
        return -errno;
    int error = map(fd, size, PROT_READ | PROT_WRITE, mapping);
    if (!error && fcntl(fd, F_ADD_SEALS, seals) < 0) {
        error = -errno;
        shared_memory_unmap(mapping->base, size);
        *mapping = (struct mapping){0};
    }
    return error;
}

int shared_memory_new(const char *name, size_t size, enum peer_access access,
                      struct mapping *mapping)
{
    /* A memfd counts as a file, and growing one past the limit raises SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return -EFBIG;
    const int fd = internal_fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0)
        return -errno;
    const int error = map_and_seal(fd, size, access, mapping);
    if (error) {
        close(fd);
        return error;
    }
    return fd;
}

int shared_memory_map(int fd, size_t limit, enum peer_access access, struct mapping *mapping)
{
    const int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return -EPERM;

    /* Huge pages can be sealed too, but a hole in them faults when the reserve is empty. */
    struct statfs file_system;
    if (fstatfs(fd, &file_system) < 0 || file_system.f_type != TMPFS_MAGIC)
        return -EPERM;
    return shared_memory_map_unsealed(fd, limit, access, mapping);
}

int shared_memory_map_unsealed(int fd, size_t limit, enum peer_access access,
                               struct mapping *mapping)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    if (status.st_size <= 0 || (uint64_t)status.st_size > limit)
        return -EFBIG;
    const int protection = access == PEER_WRITES ? PROT_READ | PROT_WRITE : PROT_READ;
    const int error = map(fd, (size_t)status.st_size, protection, mapping);
    return error == -EPERM ? -EACCES : error;
}

int shared_memory_make_private(int fd, size_t offset, void *base, size_t size)
{
    /* Not with MAP_FIXED, which can fail after it has removed the old mapping. */
    void *copy =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, (off_t)offset);
    if (copy == MAP_FAILED)
        return -errno;
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, base) != MAP_FAILED)
        return 0;
    const int error = -errno;
    munmap(copy, size);
    return error;
}

void shared_memory_unmap(void *base, size_t size)
{
    if (base)
        munmap(base, size);
}
