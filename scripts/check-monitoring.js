// Checks and unit-tests the alert rules, and parses the dashboard's queries. It needs `promtool` on the PATH.
import { execFileSync } from 'node:child_process'
import { mkdtempDisposableSync, readFileSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

const checkout = join(import.meta.dirname, '..')
const runPromtool = (...args) => execFileSync('promtool', args, { cwd: checkout, stdio: 'inherit' })

runPromtool('check', 'rules', '--lint-fatal', 'monitoring/alerts.yml')
runPromtool('test', 'rules', 'test/alerts.test.yml')

// promtool parses queries only in a rule file. JSON is valid YAML.
const { panels } = JSON.parse(readFileSync(join(checkout, 'monitoring/dashboard.json'), 'utf8'))
const rules = panels
  .flatMap(({ targets }) => targets)
  .map(({ expr }, index) => ({ record: `query_${index}`, expr: expr.replaceAll('$__rate_interval', '5m') }))
using temporaryDirectory = mkdtempDisposableSync(join(tmpdir(), 'chainmesh-monitoring-'))
const rulesFile = join(temporaryDirectory.path, 'dashboard-queries.yml')
writeFileSync(rulesFile, JSON.stringify({ groups: [{ name: 'dashboard', rules }] }))
runPromtool('check', 'rules', rulesFile)
