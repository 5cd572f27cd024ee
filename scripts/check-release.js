// Runs `npm run release` in a temporary clone of the last commit, and checks the tagged result.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { globSync, mkdtempDisposableSync, readFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

const VERSION = '99.0.0'

using clone = mkdtempDisposableSync(join(tmpdir(), 'chainmesh-release-'))
const runCommand = (command, ...args) =>
  execFileSync(command, args, { cwd: clone.path, encoding: 'utf8', stdio: 'pipe' })
const readJson = path => JSON.parse(readFileSync(join(clone.path, path), 'utf8'))

runCommand('git', 'clone', join(import.meta.dirname, '..'), '.')
runCommand('git', 'checkout', '-B', 'main')
runCommand('git', 'config', 'user.name', 'Release check')
runCommand('git', 'config', 'user.email', 'release@example.invalid')
runCommand(process.execPath, 'scripts/set-up.js')
runCommand('npm', 'run', 'release', '--', VERSION, '--yes')

assert.equal(runCommand('git', 'status', '--porcelain'), '')
assert.equal(runCommand('git', 'describe', '--exact-match').trim(), `v${VERSION}`)
for (const path of ['package.json', 'package-lock.json', ...globSync('packages/*/package.json', { cwd: clone.path })]) {
  assert.equal(readJson(path).version, VERSION, path)
}
runCommand(process.execPath, 'scripts/check-package-imports.js')
runCommand('npm', 'ci', '--dry-run', '--ignore-scripts')
console.log(`npm run release versions, commits and tags ${VERSION}`)
