// A pluggable device of type "GPU" on host memory, which counts what would slow a real one.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "streams.h"
#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

struct SP_Event_st {
  Marker marker;
};

namespace {

constexpr int kDevices = 2;
constexpr int64_t kDeviceBytes = int64_t{2} << 30;
constexpr uint64_t kAlignment = 256;

using Device = const SP_Device*;
using Memory = SP_DeviceMemoryBase;

std::atomic<long> waits;  // of another stream for a compute stream
std::atomic<long> host_blocks;
std::atomic<long> copies_to_host, bytes_to_host, copies_to_device, copies_on_devices;

std::mutex streams_mutex;
std::vector<SP_Stream> streams[kDevices];

std::vector<SP_Stream> StreamsOf(int device) {
  std::lock_guard lock(streams_mutex);
  return streams[device];
}

SP_Stream CreateStream(Device device) {
  std::lock_guard lock(streams_mutex);
  auto& existing = streams[device->ordinal];
  // TensorFlow makes each device's compute stream first.
  return existing.emplace_back(new SP_Stream_st(/*is_compute=*/existing.empty()));
}

void* Allocate(uint64_t bytes) {
  return std::aligned_alloc(kAlignment, (bytes + kAlignment - 1) / kAlignment * kAlignment);
}

void CopyLater(SP_Stream stream, void* to, const void* from, uint64_t bytes) {
  stream->Enqueue([=] { std::memmove(to, from, bytes); });
}

void CopyNow(void* to, const void* from, uint64_t bytes) {
  host_blocks++;
  std::memmove(to, from, bytes);
}

template <typename Word>
void FillLater(Device, SP_Stream stream, Memory* memory, Word word, uint64_t bytes, TF_Status*) {
  auto* words = static_cast<Word*>(memory->opaque);
  stream->Enqueue([=] { std::fill_n(words, bytes / sizeof(Word), word); });
}

void DefineMemory(SP_StreamExecutor* executor) {
  executor->allocate = [](Device, uint64_t bytes, int64_t, Memory* memory) {
    memory->struct_size = SP_DEVICE_MEMORY_BASE_STRUCT_SIZE;
    memory->opaque = Allocate(bytes);
    memory->size = bytes;
  };
  executor->deallocate = [](Device, Memory* memory) { std::free(memory->opaque); };
  executor->host_memory_allocate = [](Device, uint64_t bytes) { return Allocate(bytes); };
  executor->host_memory_deallocate = [](Device, void* memory) { std::free(memory); };
  executor->get_allocator_stats = [](Device, SP_AllocatorStats*) -> TF_Bool { return false; };
  executor->device_memory_usage = [](Device, int64_t* free, int64_t* total) -> TF_Bool {
    *free = *total = kDeviceBytes;
    return true;
  };
  executor->memset = FillLater<uint8_t>;
  executor->memset32 = FillLater<uint32_t>;
  executor->mem_zero = [](Device, SP_Stream stream, Memory* memory, uint64_t bytes, TF_Status*) {
    FillLater<uint8_t>(nullptr, stream, memory, 0, bytes, nullptr);
  };
}

void DefineCopies(SP_StreamExecutor* executor) {
  executor->memcpy_dtoh = [](Device, SP_Stream stream, void* to, const Memory* from,
                             uint64_t bytes, TF_Status*) {
    copies_to_host++;
    bytes_to_host += bytes;
    CopyLater(stream, to, from->opaque, bytes);
  };
  executor->memcpy_htod = [](Device, SP_Stream stream, Memory* to, const void* from,
                             uint64_t bytes, TF_Status*) {
    copies_to_device++;
    CopyLater(stream, to->opaque, from, bytes);
  };
  executor->memcpy_dtod = [](Device, SP_Stream stream, Memory* to, const Memory* from,
                             uint64_t bytes, TF_Status*) {
    copies_on_devices++;
    CopyLater(stream, to->opaque, from->opaque, bytes);
  };
  executor->sync_memcpy_dtoh = [](Device, void* to, const Memory* from, uint64_t bytes,
                                  TF_Status*) { CopyNow(to, from->opaque, bytes); };
  executor->sync_memcpy_htod = [](Device, Memory* to, const void* from, uint64_t bytes,
                                  TF_Status*) { CopyNow(to->opaque, from, bytes); };
  executor->sync_memcpy_dtod = [](Device, Memory* to, const Memory* from, uint64_t bytes,
                                  TF_Status*) { CopyNow(to->opaque, from->opaque, bytes); };
}

void DefineStreams(SP_StreamExecutor* executor) {
  executor->create_stream = [](Device device, SP_Stream* stream, TF_Status*) {
    *stream = CreateStream(device);
  };
  executor->create_stream_with_options = [](Device device, const SP_StreamOptions*,
                                            SP_Stream* stream,
                                            TF_Status*) { *stream = CreateStream(device); };
  executor->destroy_stream = [](Device, SP_Stream) {};  // its thread lives as long as the process
  executor->get_stream_status = [](Device, SP_Stream, TF_Status*) {};
  executor->create_stream_dependency = [](Device, SP_Stream waiting, SP_Stream awaited,
                                          TF_Status*) {
    if (awaited->is_compute) waits++;
    waiting->WaitFor(awaited->Mark());
  };
  executor->block_host_until_done = [](Device, SP_Stream stream, TF_Status*) {
    host_blocks++;
    stream->Drain();
  };
  executor->synchronize_all_activity = [](Device device, TF_Status*) {
    host_blocks++;
    for (SP_Stream stream : StreamsOf(device->ordinal)) {
      if (stream->is_compute) stream->Drain();
    }
  };
  executor->host_callback = [](Device, SP_Stream stream, SE_StatusCallbackFn callback,
                               void* argument) -> TF_Bool {
    stream->Enqueue([=] {
      TF_Status* status = TF_NewStatus();
      callback(argument, status);
      TF_DeleteStatus(status);
    });
    return true;
  };
}

void DefineEvents(SP_StreamExecutor* executor) {
  executor->create_event = [](Device, SP_Event* event, TF_Status*) { *event = new SP_Event_st; };
  executor->destroy_event = [](Device, SP_Event event) { delete event; };
  executor->record_event = [](Device, SP_Stream stream, SP_Event event, TF_Status*) {
    event->marker = stream->Mark();
  };
  executor->get_event_status = [](Device, SP_Event event) {
    bool is_pending = event->marker.valid() && event->marker.wait_for(std::chrono::seconds(0)) !=
                                                   std::future_status::ready;
    return is_pending ? SE_EVENT_PENDING : SE_EVENT_COMPLETE;
  };
  executor->wait_for_event = [](Device, SP_Stream stream, SP_Event event, TF_Status*) {
    if (event->marker.valid()) stream->WaitFor(event->marker);
  };
  executor->block_host_for_event = [](Device, SP_Event event, TF_Status*) {
    host_blocks++;
    if (event->marker.valid()) event->marker.wait();
  };
}

// TensorFlow demands timers, and nothing here uses them.
void DefineTimers(SP_StreamExecutor* executor) {
  executor->create_timer = [](Device, SP_Timer*, TF_Status*) {};
  executor->destroy_timer = [](Device, SP_Timer) {};
  executor->start_timer = [](Device, SP_Stream, SP_Timer, TF_Status*) {};
  executor->stop_timer = [](Device, SP_Stream, SP_Timer, TF_Status*) {};
}

void CreateExecutor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  SP_StreamExecutor* executor = params->stream_executor;
  executor->struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;
  for (auto define : {DefineMemory, DefineCopies, DefineStreams, DefineEvents, DefineTimers}) {
    define(executor);
  }
}

void CreateDevice(const SP_Platform*, SE_CreateDeviceParams* params, TF_Status*) {
  params->device->struct_size = SP_DEVICE_STRUCT_SIZE;
  params->device->ordinal = params->ordinal;
  params->device->hardware_name = "stand-in";
  params->device->device_vendor = "tracediff";
  params->device->pci_bus_id = "0";
}

}  // namespace

SP_Stream NewestStream(int device) { return StreamsOf(device).back(); }

extern "C" long stand_in_count(const char* name) {
  const std::map<std::string, long> counts = {
      {"waits", waits},
      {"host_blocks", host_blocks},
      {"copies_to_host", copies_to_host},
      {"bytes_to_host", bytes_to_host},
      {"copies_to_device", copies_to_device},
      {"copies_on_devices", copies_on_devices},
  };
  return counts.at(name);
}

extern "C" void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  params->destroy_platform = [](SP_Platform*) {};
  params->destroy_platform_fns = [](SP_PlatformFns*) {};

  SP_Platform* platform = params->platform;
  platform->struct_size = SP_PLATFORM_STRUCT_SIZE;
  platform->name = "STAND_IN";
  platform->type = "GPU";
  platform->use_bfc_allocator = true;
  platform->force_memory_growth = true;

  SP_PlatformFns* functions = params->platform_fns;
  functions->struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  functions->get_device_count = [](const SP_Platform*, int* count, TF_Status*) {
    *count = kDevices;
  };
  functions->create_device = CreateDevice;
  functions->destroy_device = [](const SP_Platform*, SP_Device*) {};
  functions->create_device_fns = [](const SP_Platform*, SE_CreateDeviceFnsParams* params,
                                    TF_Status*) {
    params->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  functions->destroy_device_fns = [](const SP_Platform*, SP_DeviceFns*) {};
  functions->create_stream_executor = CreateExecutor;
  functions->destroy_stream_executor = [](const SP_Platform*, SP_StreamExecutor*) {};
  functions->create_timer_fns = [](const SP_Platform*, SP_TimerFns* timers, TF_Status*) {
    timers->nanoseconds = [](SP_Timer) -> uint64_t { return 0; };
  };
  functions->destroy_timer_fns = [](const SP_Platform*, SP_TimerFns*) {};
}
