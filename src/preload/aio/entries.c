/* The entry points of POSIX AIO. aio_return() only loads a field of the block, so libc's serves. */
#include <aio.h>

#include "preload/aio/control_block.h"
#include "preload/aio/listio.h"
#include "preload/aio/request.h"
#include "preload/aio/suspend.h"
#include "preload/libc.h"

_Static_assert(sizeof(struct aiocb) == sizeof(struct aiocb64) && sizeof(off_t) == sizeof(off64_t),
               "the 64-bit names take the same block");

EXPORT int aio_read(struct aiocb *aiocbp)
{
    const int result = request_start(aiocbp, LIO_READ, NULL);
    return result == REQUEST_NOT_OURS ? REAL(aio_read)(aiocbp) : result;
}

EXPORT int aio_write(struct aiocb *aiocbp)
{
    const int result = request_start(aiocbp, LIO_WRITE, NULL);
    return result == REQUEST_NOT_OURS ? REAL(aio_write)(aiocbp) : result;
}

EXPORT int aio_error(const struct aiocb *aiocbp)
{
    return block_is_ours(aiocbp) ? block_error(aiocbp) : REAL(aio_error)(aiocbp);
}

EXPORT int aio_cancel(int fildes, struct aiocb *aiocbp)
{
    const int result = request_cancel(fildes, aiocbp);
    return result == REQUEST_NOT_OURS ? REAL(aio_cancel)(fildes, aiocbp) : result;
}

EXPORT int aio_suspend(const struct aiocb *const list[], int nent, const struct timespec *timeout)
{
    return suspend(list, nent, timeout);
}

EXPORT int lio_listio(int mode, struct aiocb *const list[], int nent, struct sigevent *sig)
{
    return listio(mode, list, nent, sig);
}

EXPORT int aio_read64(struct aiocb64 *aiocbp)
{
    return aio_read((struct aiocb *)aiocbp);
}

EXPORT int aio_write64(struct aiocb64 *aiocbp)
{
    return aio_write((struct aiocb *)aiocbp);
}

EXPORT int aio_error64(const struct aiocb64 *aiocbp)
{
    return aio_error((const struct aiocb *)aiocbp);
}

EXPORT int aio_cancel64(int fildes, struct aiocb64 *aiocbp)
{
    return aio_cancel(fildes, (struct aiocb *)aiocbp);
}

EXPORT int aio_suspend64(const struct aiocb64 *const list[], int nent,
                         const struct timespec *timeout)
{
    return suspend((const struct aiocb *const *)list, nent, timeout);
}

EXPORT int lio_listio64(int mode, struct aiocb64 *const list[], int nent, struct sigevent *sig)
{
    return listio(mode, (struct aiocb *const *)list, nent, sig);
}
