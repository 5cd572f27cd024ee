// Checks the manual: relative links must resolve, `ts` samples must type-check and exit, and every error code must be
// listed. It needs a built checkout, and `redis-server` on the PATH. With pages as arguments, it checks only those.
// With --samples-of DIRECTORY, it runs another release's manual against this checkout.
//
// A sample's first line may be `// Fragment: <reason>`, which exempts it, or `// <name>.ts`, by which the page's other
// samples import it. A trailing comment on a `console.log` line is the expected output.
import { execFile } from 'node:child_process'
import {
  globSync,
  mkdirSync,
  mkdtempDisposableSync,
  mkdtempSync,
  readFileSync,
  symlinkSync,
  writeFileSync
} from 'node:fs'
import { availableParallelism, tmpdir } from 'node:os'
import { dirname, join, relative } from 'node:path'
import { fileURLToPath } from 'node:url'
import { parseArgs, promisify } from 'node:util'
import { RedisServer } from 'chainmesh/testkit'
import parallel from 'it-parallel'
import { findBrokenLinks, listPages, readTokens } from './manual.js'

// Many times the duration of the compiler or the slowest sample, as the machine may be busy.
const TIMEOUT_MS = 60_000

const ERROR_CODES_PAGE = 'docs/reference/error-codes.md'
const ERROR_CODE_PATTERN = /\b(?:ChainmeshError|invalid|refused|obsolete)\(\s*'([A-Z_]+)'/g

const checkout = fileURLToPath(new URL('..', import.meta.url))
const runCommand = promisify(execFile)

/** A package's README has no runnable samples. */
const hasRunnableSamples = page => page === 'README.md' || page.startsWith('docs/')

function readSamples(page) {
  return readTokens(join(manualRoot, page), 'code')
    .filter(({ lang }) => lang === 'ts' || lang === 'typescript')
    .map(({ text }, index) => ({
      code: text,
      isFragment: text.startsWith('// Fragment: '),
      file: join(page, /^\/\/ ([\w-]+\.ts)\n/.exec(text)?.[1] ?? `sample-${index + 1}.ts`)
    }))
}

/** Writes the samples into a project in which `chainmesh` and its dependencies are installed. */
function createProject(temporaryDirectory, samples) {
  const project = join(temporaryDirectory, 'project')
  mkdirSync(join(project, 'node_modules'), { recursive: true })
  symlinkSync(join(checkout, 'node_modules'), join(temporaryDirectory, 'node_modules'))
  symlinkSync(checkout, join(project, 'node_modules/chainmesh'))
  writeFileSync(join(project, 'package.json'), JSON.stringify({ type: 'module' }))
  for (const { file, code } of samples) {
    mkdirSync(join(project, dirname(file)), { recursive: true })
    writeFileSync(join(project, file), code)
  }
  return project
}

async function findTypeErrors(project, samples) {
  const tsc = join(checkout, 'node_modules/typescript/bin/tsc')
  const flags = ['--strict', '--skipLibCheck', '--module', 'nodenext', '--target', 'es2023', '--types', 'node']
  return runCommand(process.execPath, [tsc, ...flags, ...samples.map(({ file }) => file)], {
    cwd: project,
    timeout: TIMEOUT_MS
  }).then(
    () => [],
    error => [error.stdout || error.message]
  )
}

async function findRuntimeErrors(project, { file, code }, env) {
  const cwd = mkdtempSync(join(project, 'run-'))
  const options = { cwd, env, timeout: TIMEOUT_MS, killSignal: 'SIGKILL' }
  try {
    const outputLines = (
      await runCommand(process.execPath, [join(project, file.replace(/ts$/, 'js'))], options)
    ).stdout.split('\n')
    const expectedLines = Array.from(code.matchAll(/console\.log\(.*\) \/\/ (.+)$/gm), ([, line]) => line)
    return expectedLines
      .filter(line => !outputLines.includes(line))
      .map(line => `${file} does not print "${line}", but:\n${outputLines.join('\n')}`)
  } catch (error) {
    return [`${file} ${error.killed ? 'timed out' : 'fails'}:\n${error.stderr}`]
  }
}

async function checkSamples(samples) {
  if (samples.length === 0) return []
  const redis = await RedisServer.create()
  using temporaryDirectory = mkdtempDisposableSync(join(tmpdir(), 'chainmesh-docs-'))
  try {
    const project = createProject(temporaryDirectory.path, samples)
    const problems = await findTypeErrors(project, samples)
    if (problems.length > 0) return problems
    const env = { ...process.env, REDIS_URL: redis.socket, FORCE_COLOR: '0' }
    const runs = samples.map(sample => async () => findRuntimeErrors(project, sample, env))
    for await (const errors of parallel(runs, { concurrency: availableParallelism() })) problems.push(...errors)
    return problems
  } finally {
    await redis.close()
  }
}

function findUndocumentedCodes() {
  const readText = path => readFileSync(join(checkout, path), 'utf8')
  const source = globSync('packages/*/src/**/*.ts', { cwd: checkout }).map(readText).join('\n')
  const statements = source.replace(/^\s*\/?\*.*/gm, '')
  const codes = new Set(statements.matchAll(ERROR_CODE_PATTERN).map(([, code]) => code))
  const page = readText(ERROR_CODES_PAGE)
  return [...codes].filter(code => !page.includes(`\`${code}\``)).map(code => `${ERROR_CODES_PAGE} lacks ${code}`)
}

const { values, positionals } = parseArgs({ options: { 'samples-of': { type: 'string' } }, allowPositionals: true })
const manualRoot = values['samples-of'] ?? checkout
const pages = positionals.length > 0 ? positionals.map(page => relative(checkout, page)) : listPages(manualRoot)
const samples = pages.filter(hasRunnableSamples).flatMap(readSamples)
const runnableSamples = samples.filter(({ isFragment }) => !isFragment)
const problems = [
  ...findUndocumentedCodes(),
  ...pages.flatMap(page => findBrokenLinks(manualRoot, page)),
  ...(await checkSamples(runnableSamples))
]

for (const problem of problems) console.error(problem)
console.log(
  `pages: ${pages.length}, samples: ${runnableSamples.length}, fragments left out: ${samples.length - runnableSamples.length}, problems: ${problems.length}`
)
process.exitCode = problems.length === 0 ? 0 : 1
