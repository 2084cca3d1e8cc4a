/* A library whose constructor registers fork handlers and starts a thread, as OpenBLAS's does. */
#include <pthread.h>
#include <stddef.h>
#include <unistd.h>

int *early_prepares, *early_children;

static void prepare(void) {
  if (early_prepares != NULL) ++*early_prepares;
}

static void in_child(void) {
  if (early_children != NULL) ++*early_children;
}

static void* idle(void* argument) {
  pause();
  return argument;
}

__attribute__((constructor)) static void start(void) {
  pthread_t thread;
  pthread_atfork(prepare, NULL, in_child);
  pthread_create(&thread, NULL, idle, NULL);
}
