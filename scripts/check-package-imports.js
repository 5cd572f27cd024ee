// Checks that each workspace declares exactly what its source imports, and imports only from layers below its own.
//
// Workspaces are bundled into the root package, whose dependencies they use at run time. So they list third parties'
// packages in devDependencies only. In dependencies, npm would bundle those too, with one platform's binaries. In
// peerDependencies, npm would take any that it must nest for part of the bundle, and install an empty directory.
//
// With --fix it first rewrites the declarations: of the workspaces named after it, or of all.
import { globSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { parseArgs } from 'node:util'

process.chdir(fileURLToPath(new URL('..', import.meta.url)))

// Lowest first. Packages in one layer never import each other.
const LAYERS = [
  ['core'],
  ['download', 'node-manager', 'node-state', 'store'],
  ['intake'],
  ['block-sync', 'broadcast-queue', 'gossip-bridge', 'mempool-sync', 'relay', 'snapshot-sync', 'zmq'],
  ['node'],
  ['ledger'],
  ['testkit'],
  ['cli']
]

const SCOPE = '@chainmesh/'
const SPECIFIER = /(?:\bfrom |^import |\bimport\(|\brequire\(|\)\()['"]((?:@[\w.-]+\/)?\w[\w.-]*)(?:\/[^'"]*)?['"]/gm

const readJson = path => JSON.parse(readFileSync(path, 'utf8'))
const getLayerIndex = name => LAYERS.findIndex(layer => layer.some(directory => SCOPE + directory === name))
// The root's peer dependencies are optional: users install them only for the features that need them.
const isOptional = (name, root) => root.peerDependenciesMeta[name]?.optional === true
const getVersionRange = (name, root) => (isOptional(name, root) ? root.peerDependencies[name] : root.dependencies[name])

function listImports(directory) {
  const files = readdirSync(directory, { recursive: true }).filter(
    file => file.endsWith('.ts') && !file.endsWith('.d.ts')
  )
  const code = files
    .map(file => readFileSync(join(directory, file), 'utf8'))
    .join('\n')
    .replace(/^\s*(\/\/|\/?\*).*/gm, '')
  return new Set(Array.from(code.matchAll(SPECIFIER), ([, name]) => name))
}

function declareImports(directory, root) {
  const imports = [...listImports(`${directory}/src`)].sort()
  const toVersionRanges = names =>
    names.length === 0 ? undefined : Object.fromEntries(names.map(name => [name, getVersionRange(name, root)]))
  const manifest = {
    ...readJson(`${directory}/package.json`),
    dependencies: toVersionRanges(imports.filter(name => name.startsWith(SCOPE))),
    devDependencies: toVersionRanges(imports.filter(name => !name.startsWith(SCOPE))),
    peerDependencies: undefined,
    peerDependenciesMeta: undefined
  }
  writeFileSync(`${directory}/package.json`, `${JSON.stringify(manifest, null, 2)}\n`)
}

function* findProblems(directory, root) {
  const {
    name,
    version,
    dependencies = {},
    devDependencies = {},
    peerDependencies
  } = readJson(`${directory}/package.json`)
  const imports = listImports(`${directory}/src`)
  if (peerDependencies !== undefined) yield 'has peerDependencies, which break the install of the root package'
  if (getLayerIndex(name) === -1) yield 'has no layer in scripts/check-package-imports.js'
  if (root.dependencies[name] !== version) yield `is not in the root's dependencies at ${version}`
  if (!root.bundleDependencies.includes(name)) yield "is not in the root's bundleDependencies"

  for (const importName of imports) {
    const [field, declared] = importName.startsWith(SCOPE)
      ? ['dependencies', dependencies]
      : ['devDependencies', devDependencies]
    const range = getVersionRange(importName, root)
    if (range === undefined) yield `imports ${importName}, which is not in the root's dependencies`
    else if (declared[importName] !== range)
      yield `imports ${importName}, so needs "${importName}": "${range}" in ${field}`
    if (importName.startsWith(SCOPE) && getLayerIndex(importName) >= getLayerIndex(name))
      yield `imports ${importName}, which is not in a lower layer`
  }
  for (const dependencyName of Object.keys({ ...dependencies, ...devDependencies })) {
    if (!imports.has(dependencyName)) yield `declares ${dependencyName} but does not import it`
  }
  for (const dependencyName of Object.keys(dependencies)) {
    if (!dependencyName.startsWith(SCOPE)) yield `has ${dependencyName} in dependencies, where only workspaces belong`
  }
}

/** A test may import public entry points, other tests' fixtures, and the modules of its own package. */
function* findTestImportProblems() {
  for (const file of globSync(['test/**/*.js', 'packages/*/test/**/*.js'])) {
    const ownPackage = /^packages\/([\w-]+)/.exec(file)?.[1]
    for (const [, specifier] of readFileSync(file, 'utf8').matchAll(/(?:from |import\()'([^']+)'/g)) {
      const target = specifier.startsWith('.') ? join(dirname(file), specifier) : specifier
      const importedPackage = /^(?:packages|@chainmesh)\/([\w-]+)\/(?:dist|internal)\b/.exec(target)?.[1]
      if (importedPackage !== undefined && importedPackage !== ownPackage) {
        yield `${file} imports ${specifier}, which is internal to ${importedPackage}`
      }
    }
  }
}

/** Two types with one name are ambiguous in a search, and hide each other behind `export *`. */
function* findDuplicateTypeNames() {
  const filesByName = new Map()
  for (const file of globSync('packages/*/src/**/*.ts', { exclude: ['**/pb/*'] })) {
    for (const [, name] of readFileSync(file, 'utf8').matchAll(/^(?:export )?(?:interface|class|type) (\w+)/gm)) {
      filesByName.getOrInsert(name, new Set()).add(file)
    }
  }
  for (const [name, files] of filesByName) {
    if (files.size > 1) yield `the type name ${name} is defined in ${[...files].join(' and ')}`
  }
}

const root = readJson('package.json')
const directories = readdirSync('packages').map(name => `packages/${name}`)
const { values, positionals } = parseArgs({ options: { fix: { type: 'boolean' } }, allowPositionals: true })
if (values.fix) {
  for (const directory of positionals.length > 0 ? positionals.map(name => `packages/${name}`) : directories)
    declareImports(directory, root)
}

const usedPackages = new Set(directories.flatMap(directory => [...listImports(`${directory}/src`)]))
const problems = [
  ...findTestImportProblems(),
  ...findDuplicateTypeNames(),
  ...directories.flatMap(directory => Array.from(findProblems(directory, root), problem => `${directory} ${problem}`)),
  ...Object.keys({ ...root.dependencies, ...root.peerDependencies })
    .filter(name => !usedPackages.has(name) && !name.startsWith(SCOPE) && !name.startsWith('@types/'))
    .map(name => `package.json depends on ${name}, which no workspace imports`)
]

for (const problem of problems) console.error(problem)
if (problems.length > 0) process.exit(1)
console.log(`${directories.length} workspaces declare what they import, from lower layers only`)
