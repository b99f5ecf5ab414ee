/*
 * The toolstack counts interfaces from 0 and knows only its own, so ours start well above. Our
 * directory is not under backend/, where the kernel would hand it to xen-netback.
 */
#include "drivers/xen/vif.h"

#include <errno.h>
#include <stdio.h>

#include "drivers/netif/xenbus.h"

#define INDEX_FIRST 100U
#define INDEXES 32U

struct vif {
    uint32_t self;
    uint32_t guest;
    uint32_t index;
    char back[XENSTORE_DIRECTORY_SIZE];
    char front[XENSTORE_DIRECTORY_SIZE];
};

/* Whether the index is unused, or ours and unserved. If so, no other Sheaf can take it. */
static bool try_lock_index(struct xenstore *store, struct vif *vif)
{
    (void)snprintf(vif->back, sizeof vif->back, "/local/domain/%u/data/sheaf-vif-%u-%u", vif->self,
                   vif->guest, vif->index);
    (void)snprintf(vif->front, sizeof vif->front, "/local/domain/%u/device/vif/%u", vif->guest,
                   vif->index);
    if (!xenstore_lock(store, (vif->guest + 1) << 16 | vif->index))
        return false;
    const char *backend = xenstore_read(store, vif->front, KEY_BACKEND);
    return !backend || strcmp(backend, vif->back) == 0;
}

/* The first entry names the owner. The last keeps our access to keys that the guest makes. */
static bool make_directory(struct xenstore *store, const struct vif *vif, const char *directory,
                           unsigned guest_may)
{
    struct xs_permissions permissions[] = {{vif->self, XS_PERM_NONE},
                                           {vif->guest, guest_may},
                                           {vif->self, XS_PERM_READ | XS_PERM_WRITE}};
    return xen.xs_mkdir(store->handle, XBT_NULL, directory) &&
           xen.xs_set_permissions(store->handle, XBT_NULL, directory, permissions,
                                  ARRAY_LENGTH(permissions));
}

static bool write_backend_keys(struct xenstore *store, const struct vif *vif)
{
    const char *directory = vif->back;
    return make_directory(store, vif, directory, XS_PERM_READ) &&
           xenstore_write(store, directory, "frontend", vif->front) &&
           xenstore_write_number(store, directory, "frontend-id", vif->guest) &&
           xenstore_write_number(store, directory, KEY_ONLINE, 1) &&
           xenstore_write_number(store, directory, KEY_STATE, XENBUS_INITIALISING);
}

/* A generated address has Xen's own prefix. */
static bool write_mac(struct xen_device *device, const struct xen_settings *settings,
                      const char *directory)
{
    const uint64_t random = runtime_random(device->netif.link.pool->runtime);
    const uint8_t generated[MAC_SIZE] = {
        0x00, 0x16, 0x3e, (uint8_t)(random >> 16 & 0x7f), (uint8_t)(random >> 8), (uint8_t)random};
    const uint8_t *bytes = settings->guest_mac ? settings->guest_mac->bytes : generated;
    char text[3 * MAC_SIZE];
    if (!settings->guest_mac && xenstore_read(&device->store, directory, KEY_MAC))
        return true;
    (void)snprintf(text, sizeof text, "%02x:%02x:%02x:%02x:%02x:%02x", bytes[0], bytes[1], bytes[2],
                   bytes[3], bytes[4], bytes[5]);
    return xenstore_write(&device->store, directory, KEY_MAC, text);
}

/* The state comes last, since the guest acts on it. An existing state is the guest's, and stays. */
static bool write_frontend_keys(struct xen_device *device, const struct xen_settings *settings,
                                const struct vif *vif)
{
    struct xenstore *store = &device->store;
    const char *directory = vif->front;
    return make_directory(store, vif, directory, XS_PERM_READ | XS_PERM_WRITE) &&
           xenstore_write(store, directory, KEY_BACKEND, vif->back) &&
           xenstore_write_number(store, directory, KEY_BACKEND_ID, vif->self) &&
           xenstore_write_number(store, directory, "handle", vif->index) &&
           xenstore_write_number(store, directory, KEY_MTU, device->netif.device.caps.mtu) &&
           write_mac(device, settings, directory) &&
           (xenstore_read(store, directory, KEY_STATE) ||
            xenstore_write_number(store, directory, KEY_STATE, XENBUS_INITIALISING));
}

static int find_free_index(struct xenstore *store, struct vif *vif, struct sheaf_error *error)
{
    if (!xenstore_read_number(store, "", "domid", &vif->self))
        return error_set(error, -EIO,
                         "xenstore does not know this domain's number; run xen-init-dom0");
    if (vif->guest == vif->self)
        return error_set(error, -EINVAL,
                         "domain %u is this one; give a guest's number, from 'xl list'",
                         vif->guest);
    (void)snprintf(vif->front, sizeof vif->front, "/local/domain/%u", vif->guest);
    if (!xenstore_read(store, vif->front, "domid") && errno == ENOENT)
        return error_set(error, -ESRCH,
                         "there is no domain %u; give a guest's number, from 'xl list'",
                         vif->guest);
    for (vif->index = INDEX_FIRST; vif->index < INDEX_FIRST + INDEXES; vif->index++)
        if (try_lock_index(store, vif))
            return 0;
    return error_set(error, -ENOSPC, "domain %u has %u interfaces from Sheaf; close one",
                     vif->guest, INDEXES);
}

int xen_vif_create(struct xen_device *device, const struct xen_settings *settings,
                   struct sheaf_error *error)
{
    struct vif vif = {.guest = settings->number};
    const int result = find_free_index(&device->store, &vif, error);
    if (result < 0)
        return result;
    memcpy(device->directory, vif.back, sizeof device->directory);
    memcpy(device->peer_directory, vif.front, sizeof device->peer_directory);
    if (write_backend_keys(&device->store, &vif) && write_frontend_keys(device, settings, &vif))
        return 0;
    if (errno != EACCES)
        return error_set(error, -EIO, "cannot write to xenstore: %s; raise xenstored's quotas",
                         strerror(errno));
    return error_set(error, -EACCES,
                     "domain %u may not give domain %u an interface; in dom0, run 'key=/local/"
                     "domain/%u/device/vif; xenstore-write $key \"\"; xenstore-chmod $key n0 "
                     "r%u b%u'",
                     vif.self, vif.guest, vif.guest, vif.guest, vif.self);
}

void xen_vif_remove(struct xen_device *device)
{
    if (!device->directory[0])
        return;
    xenstore_remove(&device->store, device->peer_directory, "");
    xenstore_remove(&device->store, device->directory, "");
    device->directory[0] = '\0';
}
