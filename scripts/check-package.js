// Installs Chainmesh into a user's project, beside their libp2p and other versions of its dependencies, and uses it. By
// default it installs the tarball last, with npm. With --full it also tries the reverse order, a git URL and pnpm. The
// tarball contains the working tree, and the git URL the last commit.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { parseArgs } from 'node:util'
import { buildSync } from 'esbuild'

// Several times the duration of the slowest step, the install from git, on two cores.
const STEP_TIMEOUT_MS = 10 * 60_000

const USER_PACKAGES = ['libp2p', '@libp2p/tcp', '@chainsafe/libp2p-noise', '@libp2p/yamux', '@types/node']

// Each is a major version behind Chainmesh's, which must therefore be nested under the package.
const CONFLICTING_PACKAGES = ['commander@12', 'lru-cache@10', '@bufbuild/protobuf@1', 'uint8arraylist@2', 'zod@3']

const BROWSER_ENTRIES = ['plugins', 'pool', 'rpc-client', 'ledger-client', 'testkit']

const checkout = fileURLToPath(new URL('..', import.meta.url))
const TSC_PATH = join(checkout, 'node_modules/typescript/bin/tsc')
const {
  values: { full: isFull }
} = parseArgs({ options: { full: { type: 'boolean' } } })
const temporaryDirectory = mkdtempSync(join(tmpdir(), 'chainmesh-package-'))

function runCommand(cwd, command, ...args) {
  const options = { cwd, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'], timeout: STEP_TIMEOUT_MS }
  return execFileSync(command, args, { ...options, maxBuffer: Infinity }).trim()
}

const gitUrl = isFull && `git+${pathToFileURL(checkout)}#${runCommand(checkout, 'git', 'rev-parse', 'HEAD')}`

// pnpm requires a list of the packages that may run scripts. Three are prebuilt, and a git URL must be built.
const PNPM_BUILDS = { lmdb: false, 'msgpackr-extract': false, zeromq: false, [`chainmesh@${gitUrl}`]: true }

const INSTALLERS = {
  npm: (directory, packages) => {
    runCommand(
      directory,
      'npm',
      'install',
      '--prefer-offline',
      '--no-audit',
      '--no-fund',
      '--loglevel=error',
      ...packages
    )
  },
  pnpm: (directory, packages) => {
    writeFileSync(join(directory, 'pnpm-workspace.yaml'), `allowBuilds: ${JSON.stringify(PNPM_BUILDS)}\n`)
    runCommand(directory, 'npx', '--yes', 'pnpm', 'add', '--prefer-offline', '--reporter=append-only', ...packages)
  }
}

function packTarball() {
  const report = runCommand(checkout, 'npm', 'pack', '--json', '--silent', '--pack-destination', temporaryDirectory)
  const [{ filename, files, size }] = JSON.parse(report)
  const thirdPartyPaths = files.map(file => file.path).filter(path => /(^|\/)node_modules\/(?!@chainmesh\/)/.test(path))
  assert.deepEqual(thirdPartyPaths, [], 'the tarball must bundle only @chainmesh/*')
  console.log(`tarball: ${files.length} files in ${Math.round(size / 1000)} kB, bundling only @chainmesh/*`)
  return join(temporaryDirectory, filename)
}

function checkPrograms(directory) {
  const devnet = runCommand(
    directory,
    'node_modules/.bin/chainmesh',
    'devnet',
    '--nodes',
    '2',
    '--txs',
    '200',
    '--json'
  )
  assert.equal(JSON.parse(devnet).converged, true)

  const programs = ['node-user.ts', 'plugin-user.ts']
  for (const name of programs) copyFileSync(join(checkout, 'scripts/check-package', name), join(directory, name))
  runCommand(
    directory,
    process.execPath,
    TSC_PATH,
    '--strict',
    '--skipLibCheck',
    '--noEmit',
    '--module',
    'nodenext',
    ...programs
  )
  for (const program of programs) assert.equal(runCommand(directory, process.execPath, program), 'synced to height 3')
  runCommand(directory, process.execPath, 'node_modules/chainmesh/examples/dist/own-host/main.js')
}

/** Leaves BullQueue's optional dependencies installed. */
function checkBullQueue(directory, install) {
  const script = "import('chainmesh/bull-queue').then(module => module.BullQueue.name, String).then(console.log)"
  assert.ok(!existsSync(join(directory, 'node_modules/bullmq')), 'bullmq must not be installed by default')
  const installAdvice = /npm install (.+)$/.exec(runCommand(directory, process.execPath, '--eval', script))
  assert.ok(installAdvice, 'importing chainmesh/bull-queue must name the packages to install')
  install(directory, installAdvice[1].split(' '))
  assert.equal(runCommand(directory, process.execPath, '--eval', script), 'BullQueue')
}

/** Fails on an import that a browser lacks, or on a type error. */
function checkBrowserBundle(directory) {
  copyFileSync(join(checkout, 'scripts/check-package/page-user.ts'), join(directory, 'page-user.ts'))
  const flags = '--strict --skipLibCheck --noEmit --module preserve --customConditions browser'.split(' ')
  runCommand(directory, process.execPath, TSC_PATH, ...flags, 'page-user.ts')
  const contents = BROWSER_ENTRIES.map((name, index) => `export * as entry${index} from 'chainmesh/${name}'`).join('\n')
  buildSync({ stdin: { contents, resolveDir: directory }, bundle: true, format: 'esm', write: false })
}

function checkManual(directory) {
  const problems = runCommand(directory, process.execPath, join(checkout, 'scripts/check-package/installed-manual.js'))
  assert.ok(problems === '', problems)
}

function checkInstall(installer, sourceName, order) {
  const directory = join(temporaryDirectory, `${installer}-${sourceName}-${order}`)
  mkdirSync(directory)
  writeFileSync(join(directory, 'package.json'), JSON.stringify({ private: true, type: 'module' }))
  const steps = [[...USER_PACKAGES, ...CONFLICTING_PACKAGES], [sources[sourceName]]]
  for (const packages of order === 'last' ? steps : steps.toReversed()) INSTALLERS[installer](directory, packages)
  checkPrograms(directory)
  checkBullQueue(directory, INSTALLERS[installer])
  checkBrowserBundle(directory)
  checkManual(directory)
  console.log(`${installer}, ${sourceName}, installed ${order}: the command, programs, bundle, links and imports work`)
  rmSync(directory, { recursive: true })
}

const sources = { git: gitUrl }
try {
  sources.tarball = packTarball()
  checkInstall('npm', 'tarball', 'last')
  if (isFull) {
    checkInstall('npm', 'tarball', 'first')
    checkInstall('npm', 'git', 'last')
    checkInstall('pnpm', 'tarball', 'first')
    checkInstall('pnpm', 'git', 'last')
  }
} catch (error) {
  console.error(error.message, error.stdout ?? '')
  process.exitCode = 1
} finally {
  rmSync(temporaryDirectory, { recursive: true, force: true })
}
