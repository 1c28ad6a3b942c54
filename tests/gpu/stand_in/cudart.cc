// The calls that TensorFlow makes to the CUDA runtime around NCCL.
//
// This is a library of its own, as TensorFlow opens it while it is still being loaded itself.
static thread_local int current_device = 0;

extern "C" {

int cudaGetDevice(int* device) {
  *device = current_device;
  return 0;
}

int cudaSetDevice(int device) {
  current_device = device;
  return 0;
}

const char* cudaGetErrorString(int) { return "an error of the stand-in GPU"; }

}  // extern "C"
