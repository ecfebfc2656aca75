"""The report's style sheet."""

STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5c6675; --line: #dde1e8;
  --paper: #fff; --card: #f5f7fa; --right: 37 99 235; --wrong: 220 80 30 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --faint: #9aa4b5; --line: #343b48;
  --paper: #14181f; --card: #1d232d; --right: 80 140 250 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: .4rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .5rem }
p, dt, thead th, .where { color: var(--faint) }
p { margin: .3rem 0 .7rem }
dl, dd, figure { margin: 0 }
.facts div { display: flex; gap: .5rem; overflow-wrap: anywhere }
.facts dt { flex: 0 0 9rem }
.scores { display: flex; flex-wrap: wrap; gap: .6rem }
.scores div { background: var(--card); border-radius: 6px; padding: .6rem 1rem; min-width: 6rem }
.scores dd { font-size: 1.4rem; font-weight: 600 }
.curves { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 1rem }
figcaption { font-weight: 600 }
svg text { font-size: 11px; fill: var(--faint) }
svg .grid { stroke: var(--line) }
svg .kept { stroke: var(--faint); stroke-dasharray: 4 3 }
polyline { fill: none; stroke: rgb(var(--right)); stroke-width: 2; stroke-linejoin: round }
circle { fill: rgb(var(--right)) }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid var(--line); text-align: start;
  vertical-align: top }
th { font-weight: 500 }
.number { text-align: right }
.where { white-space: nowrap }
.text { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 16rem; width: 55% }
.bar { width: 8rem; height: .6rem; margin-top: .4rem; background: var(--line) }
.bar div { height: 100%; background: rgb(var(--right)) }
.matrix { font-size: 13px }
.matrix td { text-align: center; border: 1px solid var(--line); padding: .3rem; min-width: 1.4rem }
.matrix th { border: 0; text-align: end; white-space: nowrap; padding: .3rem }
.matrix thead th { text-align: center; vertical-align: bottom; color: inherit }
.upright span { writing-mode: vertical-rl; rotate: 180deg }
"""
