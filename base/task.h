#pragma once

#include <array>
#include <coroutine>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

// g++ 12 destroys temporaries in a co_await expression twice. Keep to one co_await per statement,
// with named or scalar arguments, outside conditions, and write no capturing coroutine lambdas.

namespace base {

namespace detail {

// A request makes and drops a dozen coroutine frames, so a few of each size are kept for the next one.
class Frames {
public:
    static void* operator new(size_t size) {
        if (size > kLargest) return ::operator new(size);
        Shelf& shelf = shelves[size / kStep];
        if (shelf.count == 0) return ::operator new((size / kStep + 1) * kStep);
        return shelf.frames[--shelf.count];
    }
    static void operator delete(void* frame, size_t size) {
        if (size > kLargest || shelves[size / kStep].count == kKept) return ::operator delete(frame);
        Shelf& shelf = shelves[size / kStep];
        shelf.frames[shelf.count++] = frame;
    }

private:
    static constexpr size_t kStep = 256, kKept = 31;
#ifdef __SANITIZE_ADDRESS__
    static constexpr size_t kLargest = 0;  // so that a use after free is seen
#else
    static constexpr size_t kLargest = 4095;
#endif
    struct Shelf {
        size_t count;
        std::array<void*, kKept> frames;
    };
    static inline thread_local std::array<Shelf, kLargest / kStep + 1> shelves{};
};

template <class T>
struct TaskValue {
    std::optional<T> value;
    void return_value(T&& result) { value.emplace(std::move(result)); }
    void return_value(const T& result) { value.emplace(result); }
    T take() { return std::move(*value); }
};

template <>
struct TaskValue<void> {
    void return_void() {}
    void take() {}
};

}  // namespace detail

// A coroutine that starts when it is awaited. One that finishes without suspending returns to its
// caller like a function, so cache hits never pass through the event loop or deepen the stack.
template <class T = void>
class [[nodiscard]] Task {
public:
    struct promise_type;
    using Handle = std::coroutine_handle<promise_type>;

    struct Finish : std::suspend_always {
        std::coroutine_handle<> await_suspend(Handle self) noexcept { return self.promise().waiter; }
    };

    struct promise_type : detail::TaskValue<T>, detail::Frames {
        std::coroutine_handle<> waiter = std::noop_coroutine();

        Task get_return_object() { return Task(Handle::from_promise(*this)); }
        std::suspend_always initial_suspend() noexcept { return {}; }
        Finish final_suspend() noexcept { return {}; }
        void unhandled_exception() { std::terminate(); }
    };

    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
    Task& operator=(Task&&) = delete;
    ~Task() {
        if (handle_) handle_.destroy();
    }

    bool await_ready() {
        handle_.resume();
        return handle_.done();
    }
    void await_suspend(std::coroutine_handle<> waiter) { handle_.promise().waiter = waiter; }
    T await_resume() { return handle_.promise().take(); }

private:
    explicit Task(Handle handle) : handle_(handle) {}
    Handle handle_;
};

// The return type of a coroutine that starts at once and frees itself. Nobody waits for it, so it
// takes its arguments by value.
struct Detached {
    struct promise_type : detail::Frames {
        Detached get_return_object() { return {}; }
        std::suspend_never initial_suspend() noexcept { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }
    };
};

// Runs `task` up to its first suspension, and lets it finish by itself.
template <class T>
Detached spawn(Task<T> task) {
    static_cast<void>(co_await task);
}

}  // namespace base
