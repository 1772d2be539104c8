// A client asks on weft.KEY.idle, and one member of that queue group answers with the subject of a new session. Failing
// that, it calls the roll on weft.KEY.any. Each worker that is awake answers with a subject of its own, and the client
// asks on one of those. In a session the client sends parcels, and each is answered with one. A parcel holds at most
// one chunk of a message, so messages may have any size and a slow peer is never flooded. The client sends empty
// parcels while it waits.
#include "worker/farm.h"

#include <nats/nats.h>
#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <list>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "worker/protocol.h"

namespace weft::worker {
namespace {

struct Parcel {
  runtime::Bytes chunk;
  double timeout_seconds = 0;             // from the client: for the request that this is part of
  std::optional<WorkerLost::Cause> lost;  // from either side: the session is over
  std::string text;                       // why it is; or, to open one, the sender's subject
};

void fields(auto& archive, Parcel& parcel) { archive(parcel.chunk, parcel.timeout_seconds, parcel.lost, parcel.text); }

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using runtime::Bytes;
using runtime::Error;
using Message = std::unique_ptr<natsMsg, void (*)(natsMsg*)>;
using Subscription = std::unique_ptr<natsSubscription, void (*)(natsSubscription*)>;

constexpr auto patience = 4s;             // for a server, or its workers, to come back
constexpr auto hold = 500ms;              // how long a worker keeps a parcel while it has nothing to say
constexpr int64_t opening_ms = 2000;      // for a worker to take a client
constexpr int64_t roll_call_ms = 100;     // for more workers to answer, after one has
constexpr int64_t reply_ms = 8000;        // for any one parcel
constexpr double queueing_seconds = 120;  // behind other clients of the same worker
constexpr size_t max_chunk_bytes = 512 << 10;

Parcel parcel_of(const Message& message) {
  const std::span data(natsMsg_GetData(message.get()), natsMsg_GetDataLength(message.get()));
  return message_format.open(std::as_bytes(data)).read<Parcel>();
}

const FarmAddress& checked(const FarmAddress& address) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_'; };
  if (address.url.empty()) throw Error(WEFT_INVALID_ARGUMENT, "a farm needs the URL of its server");
  if (address.key.empty() || !std::all_of(address.key.begin(), address.key.end(), is_plain)) {
    throw Error(WEFT_INVALID_ARGUMENT, "a farm needs a key of letters, digits, '-' and '_', not '" + address.key + "'");
  }
  return address;
}

/// Of the call that has just failed on this thread.
std::string cause_of(natsStatus status) {
  if (status == NATS_SECURE_CONNECTION_WANTED)
    return "it offers no TLS, which tls://, NATS_CA and NATS_CERT each demand";
  natsStatus last = NATS_OK;
  const char* text = nats_GetLastError(&last);
  // What is said of a bad URL may quote its password.
  if (!text || last != status || status == NATS_INVALID_ARG) return natsStatus_GetText(status);
  const std::string detail = text;
  // With TLS 1.3 the handshake ends before the server has judged the client, and libnats drops the alert that follows.
  if (detail.ends_with("got ''")) return "it hung up. If it verifies clients, it refused NATS_CERT, or none was given";
  const size_t place_end = detail.starts_with('(') ? detail.find("): ") : detail.npos;
  return detail.substr(place_end == detail.npos ? 0 : place_end + 3);
}

/// A connection to the farm's server.
class Link {
 public:
  Link(const FarmAddress& address, bool reconnects) : prefix_("weft." + address.key + ".") {
    // Without any password.
    name_ = "the farm at " + address.url.substr(address.url.rfind('@') + 1);
    natsOptions* raw = nullptr;
    check(natsOptions_Create(&raw), "configure");
    const std::unique_ptr<natsOptions, void (*)(natsOptions*)> options(raw, natsOptions_Destroy);
    configure(raw, address.url, reconnects);

    natsConnection* connection = nullptr;
    const auto deadline = Clock::now() + patience;
    natsStatus status = NATS_OK;
    while ((status = natsConnection_Connect(&connection, raw)) == NATS_NO_SERVER && Clock::now() < deadline) {
      std::this_thread::sleep_for(100ms);
    }
    connection_.reset(connection);
    if (status == NATS_CONNECTION_AUTH_FAILED) {
      throw Error(WEFT_INVALID_ARGUMENT, name_ + " refused the credentials. Give them in the URL, or in NATS_CREDS");
    }
    check(status, "connect to");
  }

  const std::string& name() const { return name_; }
  std::string subject(const std::string& tail) const { return prefix_ + tail; }

  std::string unique_subject() const {
    natsInbox* inbox = nullptr;
    check(natsInbox_Create(&inbox), "name a session on");
    const std::string name = inbox;
    natsInbox_Destroy(inbox);
    return subject("session" + name.substr(name.rfind('.')));
  }

  /// Takes the next chunk off the front of `rest`.
  Bytes cut_chunk(std::span<const std::byte>& rest) const {
    const auto half_payload = static_cast<size_t>(natsConnection_GetMaxPayload(connection_.get()) / 2);
    const auto chunk = rest.first(std::min({rest.size(), half_payload, max_chunk_bytes}));
    rest = rest.subspan(chunk.size());
    return {chunk.begin(), chunk.end()};
  }

  Subscription subscribe(const std::string& subject) const {
    natsSubscription* subscription = nullptr;
    check(natsConnection_SubscribeSync(&subscription, connection_.get(), subject.c_str()), "listen on");
    return {subscription, natsSubscription_Destroy};
  }

  /// Each message goes to only one of those who have joined.
  Subscription join_queue(const std::string& subject) const {
    natsSubscription* subscription = nullptr;
    check(natsConnection_QueueSubscribeSync(&subscription, connection_.get(), subject.c_str(), "workers"), "listen on");
    return {subscription, natsSubscription_Destroy};
  }

  /// One that is lost shows as a timeout on the other side.
  void send(const char* subject, const Parcel& parcel) const {
    const Bytes data = make_message(parcel);
    if (subject) natsConnection_Publish(connection_.get(), subject, data.data(), static_cast<int>(data.size()));
  }

  void ask_all(const std::string& subject, const std::string& replies) const {
    const Bytes data = make_message(Parcel{});
    natsConnection_PublishRequest(connection_.get(), subject.c_str(), replies.c_str(), data.data(),
                                  static_cast<int>(data.size()));
  }

  std::pair<natsStatus, Message> ask(const std::string& subject, const Parcel& parcel, int64_t timeout_ms) const {
    const Bytes data = make_message(parcel);
    natsMsg* reply = nullptr;
    const natsStatus status = natsConnection_Request(&reply, connection_.get(), subject.c_str(), data.data(),
                                                     static_cast<int>(data.size()), timeout_ms);
    return {status, Message(reply, natsMsg_Destroy)};
  }

  /// Throws if the connection is closed for good, as it is when a restarted server refuses the credentials.
  void require_open() const {
    const char* reason = "";
    if (!natsConnection_IsClosed(connection_.get())) return;
    natsConnection_GetLastError(connection_.get(), &reason);
    throw WorkerLost(WorkerLost::Cause::disconnect, name_ + " closed the connection. " + reason);
  }

 private:
  void configure(natsOptions* options, const std::string& url, bool reconnects) const {
    check(natsOptions_SetURL(options, url.c_str()), "configure");
    natsOptions_SetSendAsap(options, true);
    natsOptions_SetAllowReconnect(options, reconnects);
    natsOptions_SetMaxReconnect(options, -1);
    natsOptions_SetReconnectWait(options, 250);
    // Whoever names a certificate expects TLS, and must not get plain text from a server that offers none.
    if (strncasecmp(url.c_str(), "tls://", 6) == 0 || std::getenv("NATS_CA") || std::getenv("NATS_CERT")) {
      check(natsOptions_SetSecure(options, true), "use TLS with");
    }
    if (const char* file = std::getenv("NATS_CREDS")) {
      check(natsOptions_SetUserCredentialsFromFiles(options, file, nullptr), "use NATS_CREDS with");
    }
    if (const char* file = std::getenv("NATS_CA")) {
      check(natsOptions_LoadCATrustedCertificates(options, file), "use NATS_CA with");
    }
    if (const char* file = std::getenv("NATS_CERT")) {
      if (!std::getenv("NATS_KEY"))
        throw Error(WEFT_INVALID_ARGUMENT, "NATS_CERT needs NATS_KEY, the file of its private key");
      check(natsOptions_LoadCertificatesChain(options, file, std::getenv("NATS_KEY")),
            "use NATS_CERT and NATS_KEY with");
    }
  }

  void check(natsStatus status, const char* action) const {
    if (status == NATS_OK) return;
    throw WorkerLost(WorkerLost::Cause::disconnect,
                     std::string("cannot ") + action + " " + name_ + ": " + cause_of(status));
  }

  std::string prefix_;
  std::string name_;
  std::unique_ptr<natsConnection, void (*)(natsConnection*)> connection_{nullptr, natsConnection_Destroy};
};

Message next_message(const Subscription& subscription, int64_t timeout_ms) {
  natsMsg* message = nullptr;
  natsSubscription_NextMsg(&message, subscription.get(), timeout_ms);
  return {message, natsMsg_Destroy};
}

class FarmCarrier : public Carrier {
 public:
  // A restart of the server loses parcels, so it ends the session and is not papered over.
  explicit FarmCarrier(const FarmAddress& address) : link_(address, false) {
    for (const auto deadline = Clock::now() + patience; Clock::now() < deadline; std::this_thread::sleep_for(100ms)) {
      // A worker that sleeps stays subscribed for minutes, but leaves this queue with the first request that it
      // ignores.
      natsStatus status = NATS_TIMEOUT;
      for (int tries = 0; tries < 3 && status == NATS_TIMEOUT; ++tries) status = open(link_.subject("idle"));
      if (status == NATS_OK) return;
      for (const std::string& worker : call_roll()) {
        if (open(worker) == NATS_OK) return;
      }
      link_.require_open();
    }
    if (has_sleepers_) {
      throw Error(WEFT_NO_DEVICE, link_.name() + " has workers for the key '" + address.key +
                                      "', but none answers. They may be asleep, or cut off");
    }
    throw Error(WEFT_NO_DEVICE, link_.name() + " has no worker for the key '" + address.key +
                                    "'. Start one with: weft-worker --farm URL --key " + address.key);
  }

  ~FarmCarrier() override { link_.send(session_.c_str(), {.lost = WorkerLost::Cause::disconnect}); }

  Bytes exchange(std::span<const std::byte> request, double timeout_seconds) override {
    // The worker enforces the timeout itself, from when the request's turn comes.
    const auto deadline = Clock::now() + std::chrono::duration<double>(timeout_seconds + queueing_seconds);
    MessageStream replies;
    while (Clock::now() < deadline) {
      const auto [status, message] = link_.ask(session_, {link_.cut_chunk(request), timeout_seconds}, reply_ms);
      if (status != NATS_OK) {
        throw WorkerLost(WorkerLost::Cause::disconnect,
                         "lost a worker of " + link_.name() + ": " + natsStatus_GetText(status));
      }
      const Parcel parcel = parcel_of(message);
      if (parcel.lost) throw WorkerLost(*parcel.lost, parcel.text);
      replies.append(parcel.chunk);
      if (auto reply = replies.take_message()) return std::move(*reply);
    }
    throw WorkerLost(WorkerLost::Cause::disconnect, "a worker of " + link_.name() + " stayed busy with other clients");
  }

 private:
  natsStatus open(const std::string& subject) {
    // A new one for each try, so that a worker that answers too late finds nobody, and is free again.
    const std::string own_subject = link_.unique_subject();
    presence_ = link_.subscribe(own_subject);
    const auto [status, reply] = link_.ask(subject, {.text = own_subject}, opening_ms);
    if (status == NATS_OK) session_ = parcel_of(reply).text;
    return status;
  }

  /// The subjects of the workers that answer, shuffled so that clients spread over them.
  std::vector<std::string> call_roll() {
    const std::string subject = link_.unique_subject();
    const Subscription answers = link_.subscribe(subject);
    link_.ask_all(link_.subject("any"), subject);
    std::vector<std::string> workers;
    natsMsg* answer = nullptr;
    natsStatus status = NATS_OK;
    while ((status = natsSubscription_NextMsg(&answer, answers.get(), workers.empty() ? opening_ms : roll_call_ms)) ==
           NATS_OK) {
      workers.push_back(parcel_of(Message(answer, natsMsg_Destroy)).text);
    }
    has_sleepers_ = status == NATS_TIMEOUT;
    std::ranges::shuffle(workers, std::random_device());
    return workers;
  }

  Link link_;
  Subscription presence_{nullptr, natsSubscription_Destroy};  // the server tells the worker when nobody listens there
  std::string session_;
  bool has_sleepers_ = false;
};

/// One client's session, on the worker's side.
class Relay {
 public:
  Relay(const Link& link, const Connector& backend, std::mutex& device)
      : link_(link), backend_(backend), device_(device) {}

  void run(const Message& opening, const std::atomic<bool>& stop) {
    const std::string subject = link_.unique_subject();
    const Subscription parcels = link_.subscribe(subject);
    // Before reading, so that a client of another version learns of ours.
    link_.send(natsMsg_GetReply(opening.get()), {.text = subject});
    const std::string client = parcel_of(opening).text;
    while (!stop) {
      const Message message = next_message(parcels, 500);
      if (!message) {
        // A timeout means that the client still listens, or that the server is away for now.
        if (link_.ask(client, {}, 20).first != NATS_TIMEOUT) return;
        continue;
      }
      const Parcel parcel = parcel_of(message);
      if (parcel.lost) return;
      const Parcel reply = answer(parcel);
      link_.send(natsMsg_GetReply(message.get()), reply);
      if (reply.lost) return;
    }
  }

 private:
  Parcel answer(const Parcel& parcel) try {
    requests_.append(parcel.chunk);
    if (auto request = requests_.take_message()) {
      work_ = std::async(std::launch::async, [this, request = std::move(*request), timeout = parcel.timeout_seconds] {
        const std::lock_guard turn(device_);
        if (!carrier_) carrier_ = backend_();
        return carrier_->exchange(request, timeout);
      });
    }
    if (work_.valid() && work_.wait_for(hold) == std::future_status::ready) unsent_ = reply_ = work_.get();
    return {link_.cut_chunk(unsent_)};
  } catch (const WorkerLost& lost) {
    return {.lost = lost.cause, .text = lost.what()};
  }

  const Link& link_;
  const Connector& backend_;
  std::mutex& device_;
  std::unique_ptr<Carrier> carrier_;
  MessageStream requests_;
  Bytes reply_;
  std::span<const std::byte> unsent_;
  std::future<Bytes> work_;  // last, as it uses the rest until its destructor has waited
};

}  // namespace

Connector farm(const FarmAddress& address) {
  return [address = checked(address)] { return std::make_unique<FarmCarrier>(address); };
}

void serve_farm(const FarmAddress& address, const Connector& backend, const std::atomic<bool>& stop,
                const std::function<void(const std::string&)>& log) {
  const Link link(checked(address), true);
  const std::string own_subject = link.unique_subject();
  const Subscription own = link.subscribe(own_subject);
  const Subscription roll = link.subscribe(link.subject("any"));
  Subscription idle(nullptr, natsSubscription_Destroy);
  std::mutex device;
  std::list<std::future<void>> sessions;
  log("serving the key '" + address.key + "' on " + link.name());

  while (!stop) {
    link.require_open();
    sessions.remove_if(
        [](const std::future<void>& session) { return session.wait_for(0s) == std::future_status::ready; });
    if (sessions.empty() && !idle) {
      idle = link.join_queue(link.subject("idle"));
      // The server itself then sends no second client this way, however soon one comes.
      natsSubscription_AutoUnsubscribe(idle.get(), 1);
    }
    while (const Message call = next_message(roll, 1)) link.send(natsMsg_GetReply(call.get()), {.text = own_subject});
    Message opening = idle ? next_message(idle, 20) : Message(nullptr, natsMsg_Destroy);
    if (!opening) opening = next_message(own, 20);
    if (!opening) continue;
    idle.reset();
    sessions.push_back(std::async(std::launch::async, [&, opening = std::move(opening)] {
      try {
        Relay(link, backend, device).run(opening, stop);
      } catch (const std::exception& error) {
        log(std::string("dropped a client: ") + error.what());
      }
    }));
  }
}

}  // namespace weft::worker
