/*
 * The toolstack counts interfaces from 0 and knows only its own, so ours start well above. Our
 * folder is not under backend/, where the kernel would hand it to xen-netback.
 */
#include "drivers/xen/interface.h"

#include <errno.h>
#include <stdio.h>

#include "drivers/netif/features.h"

#define INDEX_FIRST 100U
#define INDEXES 32U

struct place {
    uint32_t self;
    uint32_t guest;
    uint32_t index;
    char back[XENSTORE_FOLDER_SIZE];
    char front[XENSTORE_FOLDER_SIZE];
};

/* Whether the index is unused, or ours and unserved. If so, no other Sheaf can take it. */
static bool claim(struct xenstore *store, struct place *place)
{
    (void)snprintf(place->back, sizeof place->back, "/local/domain/%u/data/sheaf-vif-%u-%u",
                   place->self, place->guest, place->index);
    (void)snprintf(place->front, sizeof place->front, "/local/domain/%u/device/vif/%u",
                   place->guest, place->index);
    if (!xenstore_claim(store, (place->guest + 1) << 16 | place->index))
        return false;
    const char *backend = xenstore_read(store, place->front, KEY_BACKEND);
    return !backend || strcmp(backend, place->back) == 0;
}

/* The first entry names the owner. It changes in a key that the guest makes, and the others stay.
 */
static bool make_folder(struct xenstore *store, const struct place *place, const char *folder,
                        unsigned guest_may)
{
    struct xs_permissions permissions[] = {{place->self, XS_PERM_NONE},
                                           {place->guest, guest_may},
                                           {place->self, XS_PERM_READ | XS_PERM_WRITE}};
    return xen.xs_mkdir(store->handle, XBT_NULL, folder) &&
           xen.xs_set_permissions(store->handle, XBT_NULL, folder, permissions,
                                  ARRAY_LENGTH(permissions));
}

static bool write_back(struct xenstore *store, const struct place *place)
{
    const char *folder = place->back;
    return make_folder(store, place, folder, XS_PERM_READ) &&
           xenstore_write(store, folder, "frontend", place->front) &&
           xenstore_write_number(store, folder, "frontend-id", place->guest) &&
           xenstore_write_number(store, folder, KEY_ONLINE, 1) &&
           xenstore_write_number(store, folder, KEY_STATE, XENBUS_INITIALISING);
}

/* One that is made up has Xen's own prefix. */
static bool write_mac(struct xen_end *end, const struct spec *spec, const char *folder)
{
    const uint64_t random = runtime_random(end->netif.link.pool->runtime);
    const uint8_t made_up[MAC_SIZE] = {
        0x00, 0x16, 0x3e, (uint8_t)(random >> 16 & 0x7f), (uint8_t)(random >> 8), (uint8_t)random};
    const uint8_t *bytes = spec->has_guest_mac ? spec->guest_mac.bytes : made_up;
    char text[3 * MAC_SIZE];
    if (!spec->has_guest_mac && xenstore_read(&end->store, folder, KEY_MAC))
        return true;
    (void)snprintf(text, sizeof text, "%02x:%02x:%02x:%02x:%02x:%02x", bytes[0], bytes[1], bytes[2],
                   bytes[3], bytes[4], bytes[5]);
    return xenstore_write(&end->store, folder, KEY_MAC, text);
}

/* The state comes last, since a guest takes no notice before. One that is there is the guest's. */
static bool write_front(struct xen_end *end, const struct spec *spec, const struct place *place)
{
    struct xenstore *store = &end->store;
    const char *folder = place->front;
    return make_folder(store, place, folder, XS_PERM_READ | XS_PERM_WRITE) &&
           xenstore_write(store, folder, KEY_BACKEND, place->back) &&
           xenstore_write_number(store, folder, KEY_BACKEND_ID, place->self) &&
           xenstore_write_number(store, folder, "handle", place->index) &&
           xenstore_write_number(store, folder, KEY_MTU, end->netif.device.caps.mtu) &&
           write_mac(end, spec, folder) &&
           (xenstore_read(store, folder, KEY_STATE) ||
            xenstore_write_number(store, folder, KEY_STATE, XENBUS_INITIALISING));
}

static int find_place(struct xenstore *store, struct place *place, struct failure *failure)
{
    if (!xenstore_read_number(store, "", "domid", &place->self))
        return error_set(failure, -EIO,
                         "xenstore does not know this domain's number; run xen-init-dom0");
    if (place->guest == place->self)
        return error_set(failure, -EINVAL,
                         "domain %u is this one; give a guest's number, from 'xl list'",
                         place->guest);
    (void)snprintf(place->front, sizeof place->front, "/local/domain/%u", place->guest);
    if (!xenstore_read(store, place->front, "domid") && errno == ENOENT)
        return error_set(failure, -ESRCH,
                         "there is no domain %u; give a guest's number, from 'xl list'",
                         place->guest);
    for (place->index = INDEX_FIRST; place->index < INDEX_FIRST + INDEXES; place->index++)
        if (claim(store, place))
            return 0;
    return error_set(failure, -ENOSPC, "domain %u has %u interfaces from Sheaf; close one",
                     place->guest, INDEXES);
}

int xen_interface_create(struct xen_end *end, const struct spec *spec, struct failure *failure)
{
    struct place place = {.guest = spec->number};
    const int result = find_place(&end->store, &place, failure);
    if (result < 0)
        return result;
    memcpy(end->folder, place.back, sizeof end->folder);
    memcpy(end->peer_folder, place.front, sizeof end->peer_folder);
    if (write_back(&end->store, &place) && write_front(end, spec, &place))
        return 0;
    if (errno != EACCES)
        return error_set(failure, -EIO, "cannot write to xenstore: %s; raise xenstored's quotas",
                         strerror(errno));
    return error_set(failure, -EACCES,
                     "domain %u may not give domain %u an interface; in dom0, run 'key=/local/"
                     "domain/%u/device/vif; xenstore-write $key \"\"; xenstore-chmod $key n0 "
                     "r%u b%u'",
                     place.self, place.guest, place.guest, place.guest, place.self);
}

void xen_interface_remove(struct xen_end *end)
{
    if (!end->folder[0])
        return;
    xenstore_remove(&end->store, end->peer_folder, "");
    xenstore_remove(&end->store, end->folder, "");
    end->folder[0] = '\0';
}
