// The calls that TensorFlow makes to NCCL.
//
// Members exchange their buffers as files, which serves devices and processes alike. As with NCCL,
// a collective runs on a stream, is paired by its order alone, and waits forever for a member.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "streams.h"

namespace {

// The numbers are those of nccl.h.
enum Result { kSuccess = 0, kInvalidArgument = 4 };
enum Type { kInt8, kUint8, kInt32, kUint32, kInt64, kUint64, kHalf, kFloat, kDouble, kBfloat16 };
enum Reduction { kSum, kProduct, kMax, kMin };
constexpr size_t kTypeBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
struct UniqueId {
  char name[128];
};

using Buffers = std::vector<std::string>;  // by rank

struct Communicator {
  std::string prefix;
  int size, rank;
  SP_Stream_st* stream;
  long round = 0;

  Buffers Exchange(const void* data, size_t bytes) {
    round++;
    const std::string own = File(round, rank), draft = own + ".draft";
    std::ofstream(draft, std::ios::binary).write(static_cast<const char*>(data), bytes);
    std::filesystem::rename(draft, own);
    Buffers buffers;
    for (int member = 0; member < size; member++) buffers.push_back(Await(File(round, member)));
    std::filesystem::remove(File(round - 1, rank));  // all have begun this round, so have read it
    return buffers;
  }

  std::string File(long number, int member) const {
    return prefix + "." + std::to_string(number) + "." + std::to_string(member);
  }

  static std::string Await(const std::string& file) {
    for (int pause = 50; !std::filesystem::exists(file); pause = std::min(2 * pause, 20000)) {
      std::this_thread::sleep_for(std::chrono::microseconds(pause));
    }
    std::string content(std::filesystem::file_size(file), '\0');
    std::ifstream(file, std::ios::binary).read(content.data(), content.size());
    return content;
  }
};

template <typename Number>
Number Combine(Reduction reduction, Number a, Number b) {
  switch (reduction) {
    case kSum: return a + b;
    case kProduct: return a * b;
    case kMax: return std::max(a, b);
    default: return std::min(a, b);
  }
}

template <typename Number>
void Reduce(const Buffers& buffers, Reduction reduction, void* output, size_t count) {
  auto* results = static_cast<Number*>(output);
  for (size_t rank = 0; rank < buffers.size(); rank++) {
    auto* numbers = reinterpret_cast<const Number*>(buffers[rank].data());
    for (size_t i = 0; i < std::min(count, buffers[rank].size() / sizeof(Number)); i++) {
      results[i] = rank ? Combine(reduction, results[i], numbers[i]) : numbers[i];
    }
  }
}

auto ReducerOf(Type type) -> decltype(&Reduce<float>) {
  switch (type) {
    case kInt32: return Reduce<int32_t>;
    case kInt64: return Reduce<int64_t>;
    case kFloat: return Reduce<float>;
    case kDouble: return Reduce<double>;
    default: return nullptr;
  }
}

}  // namespace

extern "C" {

int cudaGetDevice(int* device);

const char* ncclGetErrorString(Result) { return "the stand-in GPU cannot reduce this type"; }
Result ncclGroupStart() { return kSuccess; }
Result ncclGroupEnd() { return kSuccess; }
Result ncclCommDestroy(Communicator*) { return kSuccess; }
Result ncclCommAbort(Communicator*) { return kSuccess; }

Result ncclGetUniqueId(UniqueId* id) {
  std::random_device random;
  *id = {};
  std::snprintf(id->name, sizeof id->name, "%08x%08x", random(), random());
  return kSuccess;
}

Result ncclCommInitRank(Communicator** communicator, int size, UniqueId id, int rank) {
  const std::string prefix = std::string(std::getenv("STAND_IN_NCCL_FOLDER")) + "/" + id.name;
  int device;
  cudaGetDevice(&device);
  // The collectives below get no usable handle of a pluggable device's stream. TensorFlow has
  // made the one that it means just before this call.
  *communicator = new Communicator{prefix, size, rank, NewestStream(device)};
  return kSuccess;
}

Result ncclAllReduce(const void* input, void* output, size_t count, Type type, Reduction reduction,
                     Communicator* communicator, void*) {
  const auto reduce = ReducerOf(type);
  if (!reduce) return kInvalidArgument;
  communicator->stream->Enqueue([=] {
    reduce(communicator->Exchange(input, count * kTypeBytes[type]), reduction, output, count);
  });
  return kSuccess;
}

Result ncclBroadcast(const void* input, void* output, size_t count, Type type, int root,
                     Communicator* communicator, void*) {
  const size_t bytes = count * kTypeBytes[type];
  communicator->stream->Enqueue([=] {
    const Buffers buffers = communicator->Exchange(input, communicator->rank == root ? bytes : 0);
    buffers[root].copy(static_cast<char*>(output), bytes);
  });
  return kSuccess;
}

Result ncclAllGather(const void* input, void* output, size_t count, Type type,
                     Communicator* communicator, void*) {
  const size_t bytes = count * kTypeBytes[type];
  communicator->stream->Enqueue([=] {
    char* next = static_cast<char*>(output);
    for (const std::string& buffer : communicator->Exchange(input, bytes)) {
      buffer.copy(next, bytes);
      next += bytes;
    }
  });
  return kSuccess;
}

}  // extern "C"
