// The stand-in's arithmetic. Its memory is the host's, so TensorFlow's CPU kernels can do the work.
//
// Each CUDA kernel is outranked by one with the same types and the same inputs in host memory.
// Ops are therefore placed, and tensors copied, as they would be on a real GPU.
#include <set>
#include <string>

#include "streams.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace {

using namespace tensorflow;

// These compute nothing, so TensorFlow's own GPU kernels work, and some must stay as they are.
const std::set<std::string> kOnlyPassTensorsOn = {
    "Const",    "HostConst", "Identity",      "IdentityN",   "NoOp",           "Placeholder",
    "Switch",   "_SwitchN",  "Merge",         "Enter",       "Exit",           "NextIteration",
    "LoopCond", "Copy",      "CopyHost",      "VarHandleOp", "ReadVariableOp", "_ReadVariablesOp",
    "Reshape",  "Shape",     "ControlTrigger"};

// Most ops with state are about collectives, transfers or queues. These are arithmetic.
const char* const kStatefulArithmetic[] = {
    "Assign",         "Resource", "Random",          "TruncatedNormal",
    "StatefulUniform", "Rng",     "CheckNumerics",   "StatefulStandardNormal"};

class OnTheHost : public OpKernel {
 public:
  explicit OnTheHost(OpKernelConstruction* construction) : OpKernel(construction) {
    absl::Status status;
    cpu_kernel_ = CreateOpKernel(DeviceType("CPU"), construction->device(),
                                 construction->device()->GetAllocator({}), construction->def(),
                                 construction->graph_def_version(), &status);
    if (!status.ok()) construction->SetStatus(status);
  }

  void Compute(OpKernelContext* context) override {
    // A real kernel would be queued behind the stream's copies. This wait is not counted.
    TF_Status* status = TF_NewStatus();
    SP_Stream stream = TF_GetStream(reinterpret_cast<TF_OpKernelContext*>(context), status);
    TF_DeleteStatus(status);
    if (stream) stream->Drain();
    cpu_kernel_->Compute(context);
  }

  bool IsExpensive() override { return false; }  // like any GPU kernel, which only launches

 private:
  std::unique_ptr<OpKernel> cpu_kernel_;
};

bool IsArithmetic(const std::string& name) {
  const OpDef* op;
  if (kOnlyPassTensorsOn.count(name) || !OpRegistry::Global()->LookUpOpDef(name, &op).ok()) {
    return false;
  }
  for (const auto& attribute : op->attr()) {
    if (attribute.type() == "func" || attribute.type() == "list(func)") return false;
  }
  for (const char* prefix : kStatefulArithmetic) {
    if (name.rfind(prefix, 0) == 0) return true;
  }
  return !op->is_stateful() && name.find("Dataset") == std::string::npos;
}

}  // namespace

extern "C" void TF_InitKernel() {
  const KernelList registered = GetAllRegisteredKernels();
  std::set<std::string> on_cpu;
  for (const KernelDef& kernel : registered.kernel()) {
    if (kernel.device_type() == "CPU") on_cpu.insert(kernel.op());
  }
  for (const KernelDef& kernel : registered.kernel()) {
    if (kernel.device_type() != "GPU" || !on_cpu.count(kernel.op())) continue;
    if (!IsArithmetic(kernel.op())) continue;
    auto* ours = new KernelDef(kernel);  // the registrar deletes it
    ours->set_priority(kernel.priority() + 100);
    kernel_factory::OpKernelRegistrar(
        ours, "OnTheHost",
        [](OpKernelConstruction* construction) -> OpKernel* { return new OnTheHost(construction); });
  }
}
