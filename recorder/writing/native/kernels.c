/* The probe ops, on TensorFlow's stable C API. Its symbols are looked up at run time, so one
 * build serves every release. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>

#include "sink.h"

enum { TF_INT64 = 9 };
typedef void (*compute_function)(void *kernel, void *context);

#define API(X)                                                                                    \
  X(void *, NewStatus, void)                                                                      \
  X(void, DeleteStatus, void *)                                                                   \
  X(int, GetCode, void *)                                                                         \
  X(void *, NewOpDefinitionBuilder, const char *)                                                 \
  X(void, OpDefinitionBuilderAddAttr, void *, const char *)                                       \
  X(void, OpDefinitionBuilderAddInput, void *, const char *)                                      \
  X(void, OpDefinitionBuilderAddOutput, void *, const char *)                                     \
  X(void, OpDefinitionBuilderSetIsStateful, void *, _Bool)                                        \
  X(void, OpDefinitionBuilderSetShapeInferenceFunction, void *, void (*)(void *, void *))         \
  X(void, ShapeInferenceContextSetUnknownShape, void *, void *)                                   \
  X(void, RegisterOpDefinition, void *, void *)                                                   \
  X(void *, NewKernelBuilder, const char *, const char *, void *(*)(void *), compute_function,    \
    void (*)(void *))                                                                             \
  X(void, RegisterKernelBuilder, const char *, void *, void *)                                    \
  X(void, OpKernelConstruction_GetAttrInt32, void *, const char *, int32_t *, void *)             \
  X(void, GetInput, void *, int, void **, void *)                                                 \
  X(void *, AllocateOutput, void *, int, int, const int64_t *, int, size_t, void *)               \
  X(int, NumDims, void *)                                                                         \
  X(int64_t, Dim, void *, int)                                                                    \
  X(int, TensorType, void *)                                                                      \
  X(size_t, TensorByteSize, void *)                                                               \
  X(void *, TensorData, void *)                                                                   \
  X(void, DeleteTensor, void *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
  API(DECLARE)
} tf;

typedef struct {
  int32_t site, slot, device, is_shape;
} begin_attributes;

static void *input(void *context, int index, void *status) {
  void *tensor = NULL;
  tf.GetInput(context, index, &tensor, status);
  return tf.GetCode(status) ? NULL : tensor;
}

/* The first `count` values of an int32 or int64 input. Returns how many it had. */
static int read_integers(void *context, int index, int64_t *values, int count, void *status) {
  void *tensor = input(context, index, status);
  if (!tensor) return 0;
  int wide = tf.TensorType(tensor) == TF_INT64;
  size_t held = tf.TensorByteSize(tensor) / (wide ? 8 : 4);
  if (held < (size_t)count) count = (int)held;
  void *data = count ? tf.TensorData(tensor) : NULL;
  for (int i = 0; i < count; i++) values[i] = wide ? ((int64_t *)data)[i] : ((int32_t *)data)[i];
  tf.DeleteTensor(tensor);
  return count;
}

static int read_shape(void *context, int64_t *dims, void *status) {
  void *tensor = input(context, 0, status);
  if (!tensor) return 0;
  int ndim = tf.NumDims(tensor);
  for (int i = 0; i < ndim && i < TD_MAX_DIMS; i++) dims[i] = tf.Dim(tensor, i);
  tf.DeleteTensor(tensor);
  return ndim;
}

static void *create_begin(void *construction) {
  begin_attributes *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  void *status = tf.NewStatus();
  tf.OpKernelConstruction_GetAttrInt32(construction, "site", &self->site, status);
  tf.OpKernelConstruction_GetAttrInt32(construction, "slot", &self->slot, status);
  tf.OpKernelConstruction_GetAttrInt32(construction, "device_id", &self->device, status);
  tf.OpKernelConstruction_GetAttrInt32(construction, "is_shape", &self->is_shape, status);
  tf.DeleteStatus(status);
  return self;
}

static void compute_begin(void *kernel, void *context) {
  const begin_attributes *self = kernel;
  void *status = tf.NewStatus();
  int64_t dims[TD_MAX_DIMS], keys[3] = {0};
  td_ticket ticket = {0};
  if (self) {
    int ndim = self->is_shape ? read_integers(context, 0, dims, TD_MAX_DIMS, status)
                              : read_shape(context, dims, status);
    for (int i = 0; i < 3; i++) read_integers(context, i + 1, &keys[i], 1, status);
    td_begin(self->site, self->slot, self->device, keys[0], keys[1], keys[2], ndim, dims, &ticket);
  }
  void *output = tf.AllocateOutput(context, 0, TF_INT64, &(int64_t){2}, 1, sizeof ticket, status);
  if (output) {
    *(td_ticket *)tf.TensorData(output) = ticket;
    tf.DeleteTensor(output);
  }
  tf.DeleteStatus(status);
}

static int read_pair(void *context, int64_t pair[2]) {
  void *status = tf.NewStatus();
  int count = read_integers(context, 0, pair, 2, status);
  tf.DeleteStatus(status);
  return count == 2;
}

static void compute_end(void *kernel, void *context) {
  int64_t pair[2];
  (void)kernel;
  if (read_pair(context, pair) && pair[0]) td_end(&(td_ticket){pair[0], pair[1]});
}

static void compute_set_slot(void *kernel, void *context) {
  int64_t pair[2];
  (void)kernel;
  if (read_pair(context, pair)) td_set_slot((int)pair[0], pair[1]);
}

static void unknown_shape(void *context, void *status) {
  tf.ShapeInferenceContextSetUnknownShape(context, status);
}

static int register_op(const char *name, void *definition, void *(*create)(void *),
                       compute_function compute) {
  void *status = tf.NewStatus();
  tf.OpDefinitionBuilderSetIsStateful(definition, 1);
  tf.OpDefinitionBuilderSetShapeInferenceFunction(definition, unknown_shape);
  tf.RegisterOpDefinition(definition, status);
  if (!tf.GetCode(status))
    tf.RegisterKernelBuilder(name, tf.NewKernelBuilder(name, "CPU", create, compute, free), status);
  int ok = !tf.GetCode(status);
  tf.DeleteStatus(status);
  return ok;
}

static int register_pair_op(const char *name, compute_function compute) {
  void *definition = tf.NewOpDefinitionBuilder(name);
  tf.OpDefinitionBuilderAddInput(definition, "pair: int64");
  return register_op(name, definition, NULL, compute);
}

/* `library` is a dlopen handle through which TensorFlow's C API can be found. */
int td_register_ops(void *library) {
#define LOOK_UP(result, name, ...) \
  if (!(*(void **)&tf.name = dlsym(library, "TF_" #name))) return 0;
  API(LOOK_UP)

  static const char *inputs[] = {"value: T", "group_size: int32", "group_key: int32",
                                 "instance_key: int32"};
  static const char *attributes[] = {"T: type", "site: int", "slot: int", "device_id: int",
                                     "is_shape: int"};
  void *begin = tf.NewOpDefinitionBuilder("TracediffBegin");
  for (int i = 0; i < 4; i++) tf.OpDefinitionBuilderAddInput(begin, inputs[i]);
  for (int i = 0; i < 5; i++) tf.OpDefinitionBuilderAddAttr(begin, attributes[i]);
  tf.OpDefinitionBuilderAddOutput(begin, "ticket: int64");
  return register_op("TracediffBegin", begin, create_begin, compute_begin) &&
         register_pair_op("TracediffEnd", compute_end) &&
         register_pair_op("TracediffSetSlot", compute_set_slot);
}
