// Prepares a checkout: installs if a package of the lockfile is missing, then builds incrementally. It uses only Node's
// own modules, and prints only to standard error, so that standard output belongs to the next command.
import { spawnSync } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

process.chdir(fileURLToPath(new URL('..', import.meta.url)))

const readJson = path => JSON.parse(readFileSync(path, 'utf8'))

function requireSupportedNode() {
  const minVersion = readJson('package.json').engines.node.replace('>=', '')
  if (process.versions.node.localeCompare(minVersion, 'en', { numeric: true }) >= 0) return
  console.error(`Chainmesh needs Node ${minVersion} or later, and this is ${process.versions.node}.`)
  process.exit(1)
}

function isInstalled() {
  // npm's list of installed packages, which it writes last.
  const installRecordPath = 'node_modules/.package-lock.json'
  if (!existsSync(installRecordPath)) return false
  const installedPackages = readJson(installRecordPath).packages
  return Object.entries(readJson('package-lock.json').packages).every(([path, expectedPackage]) => {
    return (
      !path.startsWith('node_modules/') ||
      expectedPackage.optional ||
      (path in installedPackages && installedPackages[path].version === expectedPackage.version)
    )
  })
}

function runCommand(command) {
  const { status } = spawnSync(command, { shell: true, stdio: ['ignore', process.stderr, process.stderr] })
  if (status !== 0) process.exit(status ?? 1)
}

requireSupportedNode()
if (!isInstalled()) {
  console.error('Installing dependencies...')
  // No dependency needs its install script, and the root's `prepare` script would run this file again.
  runCommand('npm ci --include=dev --ignore-scripts --no-dry-run --no-audit --no-fund --loglevel=error')
}
runCommand(`"${process.execPath}" node_modules/typescript/bin/tsc -b`)
