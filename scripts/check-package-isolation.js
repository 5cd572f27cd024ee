// Packs each workspace, unpacks it beside only its declared dependencies, and imports every entry point there. It also
// checks the length and the links of each README.
import { execFile } from 'node:child_process'
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, symlinkSync } from 'node:fs'
import { availableParallelism, tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import parallel from 'it-parallel'

const MAX_README_LINES = 45

// Many times the duration of packing, the slowest step, on two cores.
const STEP_TIMEOUT_MS = 120_000

const checkout = fileURLToPath(new URL('..', import.meta.url))
const temporaryDirectory = realpathSync(mkdtempSync(join(tmpdir(), 'chainmesh-isolation-')))

const runCommand = async (cwd, command, ...args) =>
  (await promisify(execFile)(command, args, { cwd, timeout: STEP_TIMEOUT_MS, maxBuffer: Infinity })).stdout
const getWorkspaceDirectory = name => join(temporaryDirectory, name)
const getPackageDirectory = name => join(getWorkspaceDirectory(name), 'package')
const readManifest = name => JSON.parse(readFileSync(join(getPackageDirectory(name), 'package.json'), 'utf8'))

/** Node resolves symlinks, so a workspace always uses the `node_modules` of its own directory. */
async function unpackTarball({ name, filename }) {
  mkdirSync(getWorkspaceDirectory(name), { recursive: true })
  await runCommand(getWorkspaceDirectory(name), 'tar', '-xzf', join(temporaryDirectory, filename))
  const { dependencies = {}, devDependencies = {} } = readManifest(name)
  for (const dependency of Object.keys({ ...dependencies, ...devDependencies })) {
    const link = join(getWorkspaceDirectory(name), 'node_modules', dependency)
    mkdirSync(dirname(link), { recursive: true })
    symlinkSync(
      dependency in dependencies ? getPackageDirectory(dependency) : join(checkout, 'node_modules', dependency),
      link
    )
  }
}

async function findImportProblems(name) {
  const entries = Object.entries(readManifest(name).exports).filter(([subpath]) => !subpath.includes('*'))
  const untypedEntries = entries.filter(
    ([, file]) => !existsSync(join(getPackageDirectory(name), (file.default ?? file).replace(/\.js$/, '.d.ts')))
  )
  const script = entries.map(([subpath]) => `await import('${name}${subpath.slice(1)}')`).join('\n')
  const failures = await runCommand(
    getPackageDirectory(name),
    process.execPath,
    '--input-type=module',
    '--eval',
    script
  ).then(
    () => [],
    error => [`does not load: ${/^\w*Error.*/m.exec(error.stderr)?.[0] ?? error.message}`]
  )
  return [...untypedEntries.map(([subpath]) => `has no types for ${subpath}`), ...failures]
}

function* findReadmeProblems(name) {
  if (!existsSync(join(getPackageDirectory(name), 'README.md'))) return yield 'has no README.md'
  const readme = readFileSync(join(getPackageDirectory(name), 'README.md'), 'utf8')
  if (readme.trimEnd().split('\n').length > MAX_README_LINES) yield `has a README of over ${MAX_README_LINES} lines`
  for (const [, path] of readme.matchAll(/\]\((?!\w+:|#)([^)#]+)/g)) {
    if (!existsSync(join(getPackageDirectory(name), path)))
      yield `has a README that links to ${path}, which is not in the package`
  }
}

try {
  const tarballs = JSON.parse(
    await runCommand(
      checkout,
      'npm',
      'pack',
      '--workspaces',
      '--ignore-scripts',
      '--json',
      '--pack-destination',
      temporaryDirectory
    )
  )
  await Promise.all(tarballs.map(unpackTarball))
  const checks = tarballs.map(
    ({ name }) =>
      async () =>
        [...(await findImportProblems(name)), ...findReadmeProblems(name)].map(problem => `${name} ${problem}`)
  )
  for await (const problems of parallel(checks, { concurrency: availableParallelism() })) {
    for (const problem of problems) console.error(problem)
    if (problems.length > 0) process.exitCode = 1
  }
  if (process.exitCode === undefined)
    console.log(`${tarballs.length} workspaces pack, and load beside only what they declare`)
} finally {
  rmSync(temporaryDirectory, { recursive: true, force: true })
}
