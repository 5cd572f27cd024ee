/** The status page. It runs in the browser, so it imports only types from outside this directory. */
import { renderBanner, renderWarnings, STATE_STYLES } from './banner.js'
import { renderCharts } from './charts.js'
import { enableCopyButtons } from './copy.js'
import { getElement } from './dom.js'
import { formatNumber } from './format.js'
import { isAwaitingGenesis, renderBlocks, renderSummary, renderIdentity, renderQueue } from './panels.js'
import { renderDropsAndBans, renderPeers } from './peers.js'
import { clearToken, loadToken, promptForToken } from './token.js'
import type { Tone } from './banner.js'
import type { Overview } from '../monitoring/overview.js'

// Equals the node's sample interval.
const POLL_INTERVAL_MS = 1000

// Allows for a busy node, but marks older data as stale.
const TIMEOUT_MS = 5000

// A proxy, or Node's HTTP parser, responds with 400 or 431 to a malformed or oversized header.
const TOKEN_REJECTION_STATUSES = new Set([400, 401, 431])

const main = document.querySelector('main')!
let lastResponseAt: Date | undefined

function renderState(state: string, tone: Tone, errorText: string = ''): void {
  // Skips an unchanged text, which a screen reader would announce again.
  if (getElement('state').textContent !== state)
    Object.assign(getElement('state'), { textContent: state, className: tone })
  if (getElement('trouble').textContent !== errorText)
    Object.assign(getElement('trouble'), { textContent: errorText, hidden: errorText === '' })
  main.classList.toggle('stale', errorText !== '')
  document.title = `${state} · Chainmesh node`
}

function renderOverview(overview: Overview): void {
  const { label, tone } = STATE_STYLES[overview.status.state]
  for (const renderPanel of [
    renderBanner,
    renderWarnings,
    renderSummary,
    renderPeers,
    renderBlocks,
    renderQueue,
    renderIdentity,
    renderDropsAndBans
  ])
    renderPanel(overview)
  renderCharts(overview.samples, overview.hasChain)
  renderState(label, tone)
  main.classList.toggle('no-chain', !overview.hasChain)
  main.classList.toggle('no-pool', isAwaitingGenesis(overview))
  if (overview.hasChain) document.title = `${formatNumber(overview.status.height)} · ${document.title}`
  main.hidden = false
  lastResponseAt = new Date()
}

function renderFailure(state: string, message: string): void {
  renderState(
    state,
    'bad',
    `${message} Trying again.${lastResponseAt === undefined ? '' : ` These figures are from ${lastResponseAt.toLocaleTimeString()}.`}`
  )
}

async function refreshPage(): Promise<void> {
  const token = loadToken()
  const headers: HeadersInit = token === undefined ? {} : { authorization: `Bearer ${token}` }
  const response = await fetch('status.json', { headers, signal: AbortSignal.timeout(TIMEOUT_MS) })
  if (response.ok) return renderOverview(await response.json())
  const needsToken = token === undefined ? response.status === 401 : TOKEN_REJECTION_STATUSES.has(response.status)
  if (!needsToken) return renderFailure('Failing', `The node responded with HTTP ${response.status}.`)
  clearToken()
  renderState('Locked', 'warn', token === undefined ? '' : 'The node rejected that token.')
  main.hidden = true
  await promptForToken(defect => renderState('Locked', 'warn', `This page rejected that token: it ${defect}.`))
  return refreshPage()
}

enableCopyButtons()
while (true) {
  await refreshPage().catch(() => {
    renderFailure('Unreachable', 'The node is unreachable.')
  })
  await new Promise(resolve => setTimeout(resolve, POLL_INTERVAL_MS))
}
