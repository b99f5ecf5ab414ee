/* Serves the API socket, through which the gateway's own user changes the published ports. */
#ifndef GATEWAY_PORTS_API_H
#define GATEWAY_PORTS_API_H

struct api;

/* Call it before the ports are freed. Accepts NULL. */
void api_close(struct api *api);

#endif
