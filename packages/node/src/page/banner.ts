/** Displays the node's state as the node reports it: which, since when, by how much and why. */
import { createElement, createIcon, createNote, setContent } from './dom.js'
import { formatBytes, formatCount, formatDuration, formatNumber, formatTimestamp, UNKNOWN } from './format.js'
import type { Overview } from '../monitoring/overview.js'

export type Tone = 'good' | 'busy' | 'warn' | 'bad'

interface StateStyle {
  label: string
  tone: Tone
  /** SVG path data. Each state has its own, so that colour is not the only distinction. */
  icon: string
}

export const STATE_STYLES: Record<Overview['status']['state'], StateStyle> = {
  starting: { label: 'Starting', tone: 'busy', icon: 'M12 3v9M6.3 6.5a8.5 8.5 0 1 0 11.4 0' },
  'no-peers': { label: 'No peers', tone: 'warn', icon: 'M6 6l12 12M18 6 6 18' },
  syncing: { label: 'Syncing', tone: 'busy', icon: 'M12 3v12M6 10l6 6 6-6M4 21h16' },
  behind: { label: 'Behind', tone: 'bad', icon: 'M12 4v10M12 20v.1' },
  'in-sync': { label: 'In sync', tone: 'good', icon: 'M4 13l5 5L20 7' },
  stalled: { label: 'Chain stalled', tone: 'bad', icon: 'M8 5v14M16 5v14' }
}

const WARNING_ICON = 'M12 3 2 21h20zM12 10v5M12 18v.1'

// A smaller offset is within the error of a measurement over the network.
const MIN_DISPLAYED_OFFSET_MS = 500

export function renderBanner(overview: Overview): void {
  const { status, readiness, hasChain, now } = overview
  const { tone, icon } = STATE_STYLES[status.state]
  const timing = `For ${formatDuration(now - status.stateSince)}, since ${formatTimestamp(status.stateSince)}`
  // In any other state, the state itself explains `/ready`.
  const readinessNote = status.state === 'in-sync' && !readiness.ready ? `. Not ready: ${readiness.reason}` : ''
  setContent(
    'sync',
    createElement(
      'div',
      `card banner ${tone}`,
      createIcon(icon),
      createElement(
        'div',
        'summary',
        createElement('h2', '', formatHeadline(overview)),
        createElement('p', 'reason', toSentence(status.stateReason)),
        createNote(timing + readinessNote)
      ),
      ...(hasChain ? [createFacts(status)] : []),
      ...createProgressBars(overview)
    )
  )
}

export function renderWarnings({ status }: Overview): void {
  setContent(
    'warnings',
    ...status.warnings.map(({ message }) =>
      createElement('div', 'card warning warn', createIcon(WARNING_ICON), createElement('p', '', toSentence(message)))
    )
  )
}

function formatHeadline({ status: { state, height = 0, blocksBehind, snapshot } }: Overview): string {
  const { label } = STATE_STYLES[state]
  if (state === 'syncing' && snapshot?.height !== undefined)
    return `${label}: snapshot at height ${formatNumber(snapshot.height)}`
  if (state === 'stalled') return `${label} at height ${formatNumber(height)}`
  if (blocksBehind === 0) return label
  if (state === 'syncing') return `${label}: ${formatNumber(height)} of ${formatNumber(height + blocksBehind)}`
  return state === 'behind' ? `${label} by ${formatCount(blocksBehind, 'block')}` : label
}

function createFacts({ blocksBehind, headAgeMs, clockOffsetMs, peers }: Overview['status']): HTMLElement {
  const createFact = (name: string, value: string): HTMLElement =>
    createElement('div', '', createNote(name), createElement('b', '', value))
  return createElement(
    'div',
    'facts',
    createFact('Blocks behind', peers === 0 && blocksBehind === 0 ? UNKNOWN : formatNumber(blocksBehind)),
    createFact('Head age', formatDuration(headAgeMs)),
    createFact('Clock', formatClockOffset(clockOffsetMs))
  )
}

function formatClockOffset(offsetMs: number | null): string {
  if (offsetMs === null) return UNKNOWN
  if (Math.abs(offsetMs) < MIN_DISPLAYED_OFFSET_MS) return 'on time'
  return `${formatDuration(Math.abs(offsetMs))} ${offsetMs > 0 ? 'ahead' : 'behind'}`
}

function createProgressBars(overview: Overview): HTMLElement[] {
  const { state, snapshot } = overview.status
  if (snapshot === undefined || snapshot.totalBytes === 0) return state === 'syncing' ? [createProgress(overview)] : []
  const { phase, bytes, totalBytes } = snapshot
  const bar = Object.assign(createElement('progress', ''), {
    value: bytes / totalBytes,
    ariaLabel: 'Snapshot progress'
  })
  const note = createNote(`Snapshot: ${formatBytes(bytes)} of ${formatBytes(totalBytes)} · ${phase}`)
  return [createElement('div', 'progress', bar, note)]
}

function createProgress({ status: { height = 0, blocksBehind }, sync }: Overview): HTMLElement {
  const { blocksPerSecond = 0, bytesPerSecond = 0, peers = 0 } = sync ?? {}
  const timeLeft =
    blocksPerSecond > 0 ? `${formatDuration((1000 * blocksBehind) / blocksPerSecond)} left` : 'waiting for blocks'
  const source = peers === 0 ? '' : ` from ${formatCount(peers, 'peer')}`
  const bar = Object.assign(createElement('progress', ''), {
    value: height / Math.max(1, height + blocksBehind),
    ariaLabel: 'Sync progress'
  })
  return createElement(
    'div',
    'progress',
    bar,
    createNote(`${formatNumber(blocksPerSecond)} blocks/s · ${formatBytes(bytesPerSecond)}/s${source} · ${timeLeft}`)
  )
}

function toSentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith('.') ? '' : '.')
}
