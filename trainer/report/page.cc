#include <fmt/format.h>

#include "trainer/report/formats.h"

namespace trainer::report {

// The build embeds charts.js and page.css under these names.
extern const char kScript[];
extern const char kStyle[];

namespace {

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
<p class="note">{ranking} Untick a run to hide its curves.</p>
<div class="card">{figures}</div>
<form id="controls">
<label>Against <select name="axis"><option>steps</option><option>tokens</option></select></label>
<label>Smoothing <input name="smoothing" type="range" min="0" max="0.98" step="0.02" value="0"></label>
<label><input name="logarithmic" type="checkbox"> Logarithmic</label>
<span class="note">Drag across a chart to zoom; double-click to zoom out.</span>
</form>
<noscript><p>The charts need JavaScript.</p></noscript>
<div id="charts"></div>
<h2>Where the time goes</h2>
<div class="card" id="times"></div>
{settings}
<div id="tip" hidden></div>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
)";

std::string escaped(const std::string& text) {
  std::string html;
  for (const char byte : text) {
    const bool special = std::string_view("<>&\"'").find(byte) != std::string_view::npos;
    html += special ? fmt::format("&#{};", static_cast<int>(byte)) : std::string(1, byte);
  }
  return html;
}

// The first column names the runs.
std::string table_of(const char* id, const std::vector<Column>& columns, const Comparison& comparison) {
  const auto kind = [](const Column& column) { return column.numeric ? " class=\"number\"" : ""; };
  std::string html = fmt::format("<table id=\"{}\">\n<thead><tr>", id);
  for (const Column& column : columns)
    html += fmt::format("<th{}>{}</th>", kind(column), escaped(column.title));
  html += "</tr></thead>\n<tbody>\n";
  for (size_t row = 0; row < comparison.runs.size(); ++row) {
    const Digest& digest = comparison.runs[row].digest;
    html +=
        fmt::format(R"(<tr data-status="{}" title="{}">)", escaped(digest.status), escaped(digest.reason));
    for (const Column& column : columns)
      html += fmt::format("<td{}>{}</td>", kind(column), escaped(column.cells[row]));
    html += "</tr>\n";
  }
  return html + "</tbody></table>";
}

}  // namespace

std::string as_page(const Comparison& comparison) {
  const std::vector<Column> figures = figure_columns(comparison);
  std::vector<Column> settings = setting_columns(comparison);
  settings.insert(settings.begin(), figures.front());
  const size_t count = comparison.runs.size();
  std::string differences;
  if (count > 1) {
    differences =
        fmt::format("<h2>How the configs differ</h2>\n<div class=\"card\">{}</div>",
                    settings.size() > 1 ? table_of("settings", settings, comparison) : "They are the same.");
  }
  return fmt::format(
      kPage, fmt::arg("title", count == 1 ? escaped(comparison.runs[0].name) : fmt::format("{} runs", count)),
      fmt::arg("style", +kStyle), fmt::arg("ranking", escaped(comparison.ranking())),
      fmt::arg("figures", table_of("runs", figures, comparison)), fmt::arg("settings", differences),
      fmt::arg("data", chart_data(comparison)), fmt::arg("script", +kScript));
}

}  // namespace trainer::report
