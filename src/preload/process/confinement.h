/* Prepares for a seccomp filter. Call these outside, with the arguments of the system call. */
#ifndef PRELOAD_PROCESS_CONFINEMENT_H
#define PRELOAD_PROCESS_CONFINEMENT_H

void seccomp_before_call(unsigned long operation, unsigned long flags, const void *filter);
void seccomp_before_prctl(int option, unsigned long mode, unsigned long filter);

#endif
