#include "preload/fd/call.h"

#include "preload/fd/log.h"

bool call_begin(struct call *call, int fd, unsigned flags)
{
    if (preload_is_inside()) {
        *call = (struct call){.result = -EDEADLK};
        log_error(0, "a socket call failed because it interrupted Sheaf's own work; use no socket "
                     "in the handler of a fault such as SIGSEGV, or after exit() has finished");
        return true;
    }
    if (flags & CALL_CANCELLABLE)
        preload_enter_cancellable();
    else
        preload_enter();
    const enum descriptor_kind kind = descriptor_kind(fd);
    if (kind == DESCRIPTOR_SOCKET) {
        *call = (struct call){.file = descriptor_file(fd)};
        file_hold(call->file);
        return true;
    }
    if (kind == DESCRIPTOR_INHERITED && !(flags & CALL_NO_DATA)) {
        *call = (struct call){.result = descriptor_refuse_inherited(fd)};
        return true;
    }
    preload_leave();
    return false;
}

bool call_end(struct call *call, ssize_t result)
{
    file_release(call->file);
    if (call->result != -EDEADLK)
        preload_leave();
    if (result == -ERESTART)
        return false;
    call->result = libc_result(result);
    return true;
}
