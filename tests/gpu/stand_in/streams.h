// A stream is a thread that runs its work in order, while the host goes on.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

// Comes true once a stream has run all that was queued before it.
using Marker = std::shared_future<void>;

// TensorFlow's header declares this name, and leaves it to the plug-in to define.
struct SP_Stream_st {
  explicit SP_Stream_st(bool is_compute) : is_compute(is_compute) {
    std::thread([this] { Serve(); }).detach();
  }

  void Enqueue(std::function<void()> work) {
    std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    has_work_.notify_one();
  }

  Marker Mark() {
    auto reached = std::make_shared<std::promise<void>>();
    Marker marker = reached->get_future().share();
    Enqueue([reached] { reached->set_value(); });
    return marker;
  }

  void WaitFor(Marker marker) {
    Enqueue([marker] { marker.wait(); });
  }

  void Drain() {
    if (!IsIdle()) Mark().wait();
  }

  const bool is_compute;

 private:
  bool IsIdle() {
    std::lock_guard lock(mutex_);
    return queue_.empty();
  }

  void Serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      has_work_.wait(lock, [this] { return !queue_.empty(); });
      auto work = std::move(queue_.front());
      lock.unlock();
      work();
      lock.lock();
      queue_.pop_front();  // only now, so that an empty queue means that all work is done
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::function<void()>> queue_;
};

SP_Stream_st* NewestStream(int device);
