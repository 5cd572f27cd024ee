// The root's `version` hook. lerna has set lerna.json and the workspaces to the new version; this sets the root
// package, which bundles them, the lockfile and the changelog, and stages them for the release commit.
import { execFileSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'

const UNRELEASED_HEADING = /^## Unreleased$/m

const { version } = JSON.parse(readFileSync('lerna.json', 'utf8'))
const manifest = JSON.parse(readFileSync('package.json', 'utf8'))
manifest.version = version
for (const name of manifest.bundleDependencies) manifest.dependencies[name] = version
writeFileSync('package.json', `${JSON.stringify(manifest, null, 2)}\n`)
writeFileSync('CHANGELOG.md', readFileSync('CHANGELOG.md', 'utf8').replace(UNRELEASED_HEADING, `## ${version}`))

execFileSync('npm', ['install', '--package-lock-only', '--ignore-scripts', '--no-audit', '--no-fund'], {
  stdio: 'inherit'
})
execFileSync('git', ['add', 'package.json', 'package-lock.json', 'CHANGELOG.md'])
