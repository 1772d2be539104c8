// Every string that is not a literal of this file goes through `escaped`.
#include <algorithm>
#include <cmath>
#include <set>

#include "codegen/plan/module.h"
#include "tools/report.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

constexpr const char* head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1c2330; --dim: #667085; --line: #dde1e8; --paper: #fff; --well: #f5f6f9;
        --mark: #2563c9; --bad: #c93a2b }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e7ee; --dim: #98a2b3; --line: #333a48; --paper: #14171d; --well: #1d212a; --mark: #74a7ff;
          --bad: #ff8070 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1180px;
       margin: 0 auto; padding: 16px 24px 64px }
h1, td, summary, figcaption, p { overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { margin: 36px 0 8px; font-size: 19px } p { color: var(--dim); margin: 4px 0 12px }
a { color: inherit; text-decoration: none } a:hover { text-decoration: underline }
.facts { display: flex; flex-wrap: wrap; gap: 10px; margin: 16px 0 }
.facts div { background: var(--well); border-radius: 8px; padding: 10px 16px; color: var(--dim) }
.facts b { display: block; font-size: 21px; color: var(--ink) }
.wide { overflow-x: auto } table { border-collapse: collapse; width: 100%; min-width: 720px }
th, td { text-align: left; padding: 3px 8px; border-bottom: 1px solid var(--line) }
th { color: var(--dim); font-weight: 500 }
.n { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.bar { height: 12px; min-width: 1px; background: var(--mark); border-radius: 2px }
svg { width: 100%; display: block } svg text { font-size: 11px; fill: var(--dim) }
.roofline { max-width: 820px } .grid { stroke: var(--line) } .dot { fill: var(--mark); opacity: .6 }
.wider { stroke-dasharray: 4 4 } .ringed { stroke: var(--ink); stroke-width: 1.5 }
.bad { fill: var(--bad) } .curve { fill: none; stroke: var(--ink); stroke-width: 1.5 }
.curves { display: grid; grid-template-columns: repeat(auto-fill, minmax(270px, 1fr)); gap: 16px }
figure { margin: 0 } figcaption { font-size: 13px }
details { border-bottom: 1px solid var(--line); padding: 5px 0 } summary { cursor: pointer }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 12px }
pre { background: var(--well); border-radius: 8px; padding: 12px; overflow: auto; max-height: 560px; font-size: 12px;
      margin: 8px 0 }
</style>
)";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) {
    result +=
        std::string_view("<>&\"'").find(c) == std::string_view::npos ? std::string(1, c) : fmt::format("&#{};", int{c});
  }
  return result;
}

/// Places values from `low` to `high` between two coordinates, on a logarithmic scale.
struct LogScale {
  double low, high, from, to;

  double operator()(double value) const {
    return std::lerp(from, to, std::log(std::clamp(value, low, high) / low) / std::log(high / low));
  }
};

LogScale decades(const std::vector<double>& values, double from, double to) {
  const auto [low, high] = std::ranges::minmax(values);
  return {std::pow(10, std::floor(std::log10(low / 1.2))), std::pow(10, std::ceil(std::log10(high * 1.2))), from, to};
}

std::string line(double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line class="grid" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", x1, y1, x2, y2);
}

std::string label(double x, double y, const char* anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, escaped(text));
}

std::string summary(const Report& report) {
  const runtime::Plan& plan = report.plan;
  std::string html =
      fmt::format("<h1>{}</h1><p>Target {}{}</p><div class=\"facts\">", escaped(plan.name), escaped(plan.target),
                  report.device ? ", measured on " + escaped(report.device->name) : "");
  const auto fact = [&](const std::string& value, const char* name) {
    html += fmt::format("<div><b>{}</b>{}</div>", value, name);
  };
  if (report.device) fact(time_text(report.percentile(0.5)), "median latency");
  if (std::ranges::count(report.launches, 0.0, &LaunchReport::microseconds) == 0)
    fact(time_text(report.launch_microseconds()), "in kernels");
  fact(std::to_string(report.launches.size()), "launches");
  fact(scaled_text(report.flops(), "FLOP"), "work");
  fact(scaled_text(report.constant_bytes(), "B"), "constants");
  fact(scaled_text(plan.arena_bytes, "B"), "arena");
  if (report.image_bytes() > 0) fact(scaled_text(report.image_bytes(), "B"), "images");
  html += "</div><p>";
  for (const auto& input : plan.inputs)
    html += fmt::format("Input {}: {}<br>", escaped(input.name), escaped(tensor_text(plan, input)));
  for (const auto& output : plan.outputs)
    html += fmt::format("Output {}: {}<br>", escaped(output.name), escaped(tensor_text(plan, output)));
  for (const auto& state : plan.state)
    html += fmt::format("State {}: {}<br>", escaped(state.name), escaped(tensor_text(plan, state)));
  if (report.lengths && !plan.lengths.empty()) html += "Measured" + escaped(lengths_text(plan, *report.lengths));
  return html + "</p>\n";
}

std::string kernel_table(const Report& report) {
  const bool timed = report.launch_microseconds() > 0;
  const auto size_of = [&](const LaunchReport& item) {
    return timed ? item.microseconds : static_cast<double>(item.launch.flops);
  };
  double largest = 1e-9;
  for (const LaunchReport& item : report.launches) largest = std::max(largest, size_of(item));
  std::string html = !timed          ? "<h2>Work by kernel</h2><p>For times, use weft bench, or give --schedules.</p>"
                     : report.device ? "<h2>Time by kernel</h2>"
                                     : "<h2>Time by kernel</h2><p>As recorded when tuning.</p>";
  html += R"(<div class="wide"><table><tr><th class="n">#<th>Kernel<th style="width:24%"><th class="n">Time)"
          R"(<th class="n">Work<th class="n">GFLOP/s<th class="n">GB/s<th class="n">Schedule)";
  for (std::size_t i = 0; i < report.launches.size(); ++i) {
    const LaunchReport& item = report.launches[i];
    html += fmt::format(
        R"(<tr><td class="n">{0}<td><a href="#k{0}">{1}</a><td><div class="bar" style="width:{2:.1f}%"></div>)", i,
        escaped(item.launch.label), 100 * size_of(item) / largest);
    for (const std::string& cell : {time_text(item.microseconds), scaled_text(item.launch.flops, "FLOP"),
                                    rate_text(item.launch.flops, item.microseconds),
                                    rate_text(item.launch.bytes_moved, item.microseconds), item.origin}) {
      html += R"(<td class="n">)" + cell;
    }
    html += '\n';
  }
  return html + "</table></div>\n";
}

bool is_tensorized(const LaunchReport& item) { return item.schedule.find("].tensorize(") != std::string::npos; }

/// With no device to ask, the least clock from 1 GHz up that allows the recorded times.
double gigahertz(const Report& report, const Target& target) {
  if (report.device && report.device->clock_mhz > 0) return report.device->clock_mhz / 1000.0;
  double ghz = 1;
  for (const LaunchReport& item : report.launches) {
    const double cycles = static_cast<double>(item.launch.flops) / 2 / target.compute_units / target.lanes_per_unit;
    if (item.microseconds > 0 && !is_tensorized(item)) ghz = std::max(ghz, cycles / item.microseconds / 1000);
  }
  return ghz;
}

std::string roofline(const Report& report) {
  const std::optional<Target> target = report.target || !report.device ? report.target : ir::target_of(*report.device);
  const bool has_clock = report.device && report.device->clock_mhz > 0;
  const double ghz = target ? gigahertz(report, *target) : 1;
  const double peak = target ? 2 * ghz * target->compute_units * target->lanes_per_unit : 0;
  const double bandwidth = target ? ghz * target->memory_bytes_per_cycle : 0;
  const bool timed = report.launch_microseconds() > 0, has_roof = peak > 0 && bandwidth > 0;

  std::vector<double> intensities, rates;
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < report.launches.size(); ++i) {
    const LaunchReport& item = report.launches[i];
    const auto flops = static_cast<double>(item.launch.flops), bytes = static_cast<double>(item.launch.bytes_moved);
    if (flops == 0 || bytes == 0 || (timed ? item.microseconds == 0 : !has_roof)) continue;
    indices.push_back(i);
    intensities.push_back(flops / bytes);
    rates.push_back(timed ? flops / item.microseconds / 1000 : std::min(peak, bandwidth * flops / bytes));
  }
  if (indices.empty()) return {};
  if (has_roof) {
    intensities.push_back(peak / bandwidth);
    rates.push_back(peak);
  }
  const LogScale x = decades(intensities, 64, 780), y = decades(rates, 330, 26);

  std::string html = "<h2>Roofline</h2><p>Each dot is a kernel, and names it under the pointer";
  html += timed ? ". " : ". It stands at the most that the kernel could reach. ";
  if (has_roof) {
    html += fmt::format("The roof is the profile's estimate at {}{:.3g} GHz: {:.0f} GFLOP/s and {:.0f} GB/s.",
                        has_clock ? "" : "an assumed ", ghz, peak, bandwidth);
  }
  const bool any_tensorized = std::ranges::any_of(report.launches, is_tensorized);
  if (any_tensorized) html += " Ringed kernels use dot or matrix instructions, and may pass its flat part.";
  html += R"(</p><svg class="roofline" viewBox="0 0 800 370" role="img" aria-label="Roofline">)";
  for (int step = 0; x.low * std::pow(10, step) < x.high * 2; ++step) {
    const double value = x.low * std::pow(10, step);
    html += line(x(value), y.from, x(value), y.to) + label(x(value), y.from + 16, "middle", fmt::format("{:g}", value));
  }
  for (int step = 0; y.low * std::pow(10, step) < y.high * 2; ++step) {
    const double value = y.low * std::pow(10, step);
    html += line(x.from, y(value), x.to, y(value)) + label(x.from - 6, y(value) + 4, "end", fmt::format("{:g}", value));
  }
  html +=
      label((x.from + x.to) / 2, 364, "middle", "FLOP for each byte moved") + label(x.from - 6, 12, "end", "GFLOP/s");
  if (has_roof) {
    const double start = std::max(x.low, y.low / bandwidth);
    html += fmt::format(R"(<path class="curve" d="M{:.1f} {:.1f}L{:.1f} {:.1f}H{:.1f}"/>)", x(start),
                        y(start * bandwidth), x(peak / bandwidth), y(peak), x.to);
    const double end = std::min(x.high, y.high / bandwidth);
    if (any_tensorized) {
      html += fmt::format(R"(<path class="curve wider" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", x(peak / bandwidth),
                          y(peak), x(end), y(end * bandwidth));
    }
  }
  for (std::size_t i = 0; i < indices.size(); ++i) {
    html += fmt::format(
        R"(<a href="#k{0}"><circle class="dot{4}" cx="{1:.1f}" cy="{2:.1f}" r="5"><title>{0}: {3}</title></circle></a>)",
        indices[i], x(intensities[i]), y(rates[i]), escaped(report.launches[indices[i]].launch.label),
        is_tensorized(report.launches[indices[i]]) ? " ringed" : "");
  }
  return html + "</svg>\n";
}

std::string tuning_curve(const LaunchReport& item) {
  double best = INFINITY;
  for (const double time : item.trials) best = time > 0 ? std::min(best, time) : best;
  const LogScale y{0.9 * (std::isfinite(best) ? best : 1), 5 * (std::isfinite(best) ? best : 1), 124, 8};
  std::string svg, path;
  for (const double factor : {1, 2, 4}) {
    if (!std::isfinite(best)) break;
    svg += line(56, y(factor * best), 274, y(factor * best)) +
           label(52, y(factor * best) + 4, "end", time_text(factor * best));
  }
  double so_far = INFINITY;
  for (std::size_t i = 0; i < item.trials.size(); ++i) {
    const double time = item.trials[i],
                 x = 60 + 210.0 * static_cast<double>(i) / std::max<double>(item.trials.size() - 1, 1);
    svg += fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="2"/>)", time > 0 ? "dot" : "bad", x,
                       time > 0 ? y(time) : y.to);
    if (time == 0 || time >= so_far) continue;
    path += fmt::format(fmt::runtime(path.empty() ? "M{:.1f} {:.1f}" : "H{:.1f}V{:.1f}"), x, y(time));
    so_far = time;
  }
  if (!path.empty()) svg += fmt::format(R"(<path class="curve" d="{}H274"/>)", path);
  return fmt::format(R"(<figure><figcaption>{}</figcaption><svg viewBox="0 0 280 142">{}{}</svg></figure>)",
                     escaped(item.launch.label), svg,
                     label(274, 138, "end", counted(std::ssize(item.trials), "trial")));
}

std::string tuning_curves(const Report& report) {
  std::string figures;
  std::set<std::vector<double>> shown{{}};
  for (const LaunchReport& item : report.launches) {
    if (shown.insert(item.trials).second) figures += tuning_curve(item) + '\n';
  }
  if (figures.empty()) return "<h2>Tuning</h2><p>No trials. Run autosched, and give its file to --schedules.</p>\n";
  return "<h2>Tuning</h2><p>Each dot is a trial, and the line is the best so far. Failures, in red, and trials over "
         "five times the best are at the top.</p><div class=\"curves\">" +
         figures + "</div>\n";
}

std::string listings(const Report& report) {
  std::string html = "<h2>Schedules and OpenCL</h2>";
  for (std::size_t i = 0; i < report.launches.size(); ++i) {
    const LaunchReport& item = report.launches[i];
    html += fmt::format(R"(<details{1}><summary>{0}: {2}</summary><p id="k{0}">{3} of {4}, {5} of local memory</p>)"
                        R"(<div class="pair"><pre>{6}</pre><pre>{7}</pre></div></details>)"
                        "\n",
                        i, i == 0 ? " open" : "", escaped(item.launch.label), counted(item.groups, "group"),
                        counted(item.kernel.threads, "thread"), scaled_text(item.kernel.local_bytes, "B"),
                        escaped(item.schedule.empty() ? "// A stored plan keeps no schedule." : item.schedule),
                        escaped(item.kernel.source));
  }
  return html;
}

}  // namespace

std::string report_html(const Report& report) {
  return head + ("<title>" + escaped(report.plan.name) + " - Weft</title></head><body>\n") + summary(report) +
         kernel_table(report) + roofline(report) + tuning_curves(report) + listings(report) + "</body></html>\n";
}

}  // namespace weft::tools
